// The calls of @e2b/code-interpreter that client-check.mjs leaves out, and requests that it would not make.
// Run it as that one.
import assert from 'node:assert/strict'
import { createRequire } from 'node:module'

for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) {
  assert.equal(new URL(process.env[name]).hostname, '127.0.0.1', `${name} must name a local server`)
}
const { Sandbox } = createRequire(`${process.cwd()}/`)('@e2b/code-interpreter')
const box = await Sandbox.create({ envs: { A: 'box' }, timeoutMs: 300_000 })

async function cell(code, options) {
  const run = await box.runCode(code, options)
  assert.equal(run.error, undefined, JSON.stringify(run))
  return run
}
const printed = async (code, options) => (await cell(code, options)).logs.stdout.join('')

/** Resolves once the cell has printed something, to the promise of its end. */
const begin = (code, options) => new Promise((resolve) => {
  const end = box.runCode(code, { ...options, onStdout: () => resolve({ end }) }).catch((error) => error)
})

const request = (method, path, body, more) => fetch(process.env.E2B_SANDBOX_URL + path, {
  method, body, ...more,
  headers: { 'E2b-Sandbox-Id': box.sandboxId, 'E2b-Sandbox-Port': '49999', 'X-Access-Token': box.envdAccessToken },
})

const checks = {
  async 'variables last for one cell'() {
    const programs = {
      python: 'import os; os.system("echo $A,$B");',
      js: 'console.log(`${process.env.A},${process.env.B ?? ""}`)',
      bash: 'sh -c \'echo "$A,$B"\'',
    }
    for (const [language, code] of Object.entries(programs)) {
      assert.equal(await printed(code, { language, envs: { A: 'cell', B: 'é="$(x)' } }), 'cell,é="$(x)\n', language)
      assert.equal(await printed(code, { language }), 'box,\n', language)
    }
  },

  async 'callbacks and rich results'() {
    const heard = []
    await box.runCode(`
class Rich:
    def _repr_html_(self): return "<b>é</b>"
    def _repr_json_(self): return {"a": [1]}
    def _repr_mimebundle_(self, **_): return {"text/markdown": "# é"}
print("first"); display(Rich()); 1 / 0`, {
      onStdout: ({ line, timestamp }) => heard.push(line, Math.abs(timestamp / 1e6 - Date.now()) < 600_000),
      onResult: ({ html, json, markdown, isMainResult }) => heard.push(html, json, markdown, isMainResult),
      onError: ({ name }) => heard.push(name),
    })
    assert.deepEqual(heard, ['first\n', true, '<b>é</b>', { a: [1] }, '# é', false, 'ZeroDivisionError'])
    const { results } = await cell('import pandas; pandas.DataFrame({"n": [42]})')
    assert.match(results[0].html, /<table.*<td>42<\/td>/s)
  },

  async 'contexts'() {
    const context = await box.createCodeContext({ language: 'bash', cwd: '/etc' })
    assert.deepEqual(context, { id: context.id, language: 'bash', cwd: '/etc' })
    assert.deepEqual((await box.listCodeContexts()).at(-1), context)
    assert.equal(await printed('kept=1; pwd; cd /', { context }), '/etc\n')
    const { end } = await begin('echo begun; sleep 100', { context })
    assert.equal((await cell('1 + 1')).text, '2')
    await box.restartCodeContext(context)
    assert.equal((await end).error.name, 'ContextEnded')
    const fresh = await cell('echo "${kept:-lost} $PWD"', { context })
    assert.deepEqual([fresh.logs.stdout.join(''), fresh.executionCount], ['lost /etc\n', 1])
    await box.removeCodeContext(context)
    for (const use of [() => box.runCode(':', { context }), () => box.removeCodeContext(context)]) {
      await assert.rejects(use, { name: 'NotFoundError' })
    }
    await assert.rejects(box.createCodeContext({ cwd: '/absent' }), /400.*\/absent/)
  },

  async 'contexts are limited'() {
    const room = 32 - (await box.listCodeContexts()).length
    const made = await Promise.all(Array.from({ length: room }, () => box.createCodeContext({ language: 'bash' })))
    await assert.rejects(box.createCodeContext({ language: 'bash' }), /429/)
    await Promise.all(made.map((context) => box.removeCodeContext(context)))
  },

  async 'cells of one context take turns'() {
    await cell('import time; total = 0')
    const runs = await Promise.all(Array.from({ length: 8 }, () => cell('n = total; time.sleep(0.01); total = n + 1; n')))
    assert.deepEqual(runs.map((run) => run.text).sort(), [...'01234567'])
  },

  async 'a client that leaves interrupts its cell'() {
    await assert.rejects(box.runCode('time.sleep(100)', { timeoutMs: 200 }), { name: 'TimeoutError' })
    const leaving = new AbortController()
    const flood = JSON.stringify({ code: 'while True: print("x" * 1000)' })
    await request('POST', '/execute', flood, { signal: leaving.signal })
    leaving.abort()
    assert.equal((await cell('total')).text, '8')
  },

  async 'bad requests'() {
    const bodies = ['{', '[]', '{}', '{"code":1}', '{"code":"\\u0000"}', '{"code":"","language":"cobol"}',
      '{"code":"","env_vars":{"a=b":""}}', '{"code":"","env_vars":{"a":1}}', '{"code":"","env_vars":{"":""}}',
      '{"code":"","env_vars":{"a":"\\u0000"}}', '{"code":"","language":"bash","context_id":"x"}']
    for (const body of bodies) assert.equal((await request('POST', '/execute', body)).status, 400, body)
    assert.equal((await request('POST', '/contexts', '{"cwd":7}')).status, 400)
    assert.equal((await request('POST', '/contexts/none/restart')).status, 404)
    assert.equal(await printed('echo $A', { language: 'bash' }), 'box\n')
  },

  async 'the sandbox ends under a cell'() {
    const { end } = await begin('print("begun"); time.sleep(100)')
    await box.kill()
    assert.ok(await end instanceof Error)
    await assert.rejects(box.runCode('1'), { name: 'TimeoutError' })
  },
}

for (const [name, check] of Object.entries(checks)) {
  await check()
  console.log(`ok ${name}`)
}
process.exit() // the SDK leaves the timer of a call that failed
