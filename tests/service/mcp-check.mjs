// Drives `glovebox mcp` with the official SDK. Run it from the folder of node_modules, with glovebox's path.
import assert from 'node:assert/strict'
import { createRequire } from 'node:module'

const require = createRequire(`${process.cwd()}/`)
const { Client } = require('@modelcontextprotocol/sdk/client/index.js')
const { StdioClientTransport } = require('@modelcontextprotocol/sdk/client/stdio.js')

const client = new Client({ name: 'check', version: '1' })
const problems = []
client.onerror = (error) => problems.push(error)
await client.connect(new StdioClientTransport({ command: process.argv[2], args: ['mcp', '-e', 'WHO=model'] }))
const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options)
const text = async (name, args) => {
  const result = await call(name, args)
  assert.equal(result.isError, false, JSON.stringify(result))
  return result.content.map((part) => part.text).join('')
}

try {
  assert.equal(client.getServerVersion().name, 'glovebox')
  await client.ping()
  const { tools } = await client.listTools()
  assert.deepEqual(Object.fromEntries(tools.map((tool) => [tool.name, tool.inputSchema.required])), {
    run_code: ['code'], run_command: ['command'], read_file: ['path'], write_file: ['path', 'content'], list_files: [],
  })

  const [, total, listing] = await Promise.all([
    text('write_file', { path: 'données.csv', content: '40\n2\n' }),
    text('run_code', { code: 'total = sum(map(int, open("données.csv")))\ntotal' }),
    text('list_files'),
  ])
  assert.deepEqual([total, listing], ['42\n', 'données.csv (5 bytes)\n'])
  assert.equal(await text('run_command', { command: 'echo "$WHO" | tee who' }), 'model\n')
  assert.equal(await text('read_file', { path: 'who' }), 'model\n')

  const drawn = await call('run_code', {
    code: 'class Dot:\n    def _repr_png_(self): return b"\\x89PNG\\r\\n\\x1a\\n"\nDot()',
  })
  assert.deepEqual(drawn.content, [{ type: 'image', mimeType: 'image/png', data: 'iVBORw0KGgo=' }])

  const endless = { code: 'import time; time.sleep(100)' }
  await assert.rejects(call('run_code', endless, { timeout: 200 }), /timed out/)
  const stopped = await call('run_code', { ...endless, timeout: 0.2 })
  assert.equal(stopped.isError, true)
  assert.match(stopped.content.at(-1).text, /Interrupted after 0.2 seconds; variables are kept/)
  assert.equal(await text('run_code', { code: 'total' }), '42\n')
  await assert.rejects(call('absent', {}), { code: -32602 })
  assert.deepEqual(problems, [])
} finally {
  await client.close()
}
console.log('passed')
