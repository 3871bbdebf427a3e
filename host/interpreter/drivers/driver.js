// Runs the cells of a JavaScript context, on Node 18 or later. language.h and scanner.h give the protocol.
// The inspector evaluates them, as in a browser's console: a cell may await, and may declare a name again.
'use strict'
const { Buffer, console, process, setImmediate, setInterval, clearInterval } = globalThis // a cell may hide them
const fs = require('fs')
const inspector = require('inspector')
const net = require('net')
const util = require('util')
const vm = require('vm')

const PAYLOAD_SIZE = 4000
const WATCH_MS = 20
const FORMATS = ['html', 'markdown', 'svg', 'png', 'jpeg', 'pdf', 'latex', 'json', 'javascript']
const IMPORT = /^([ \t]*)import\s+(?:([\w$]+)\s*,?\s*)??(?:\*\s*as\s+([\w$]+)|(\{[^}]*\}))?\s*(?:from\s*)?(['"][^'"\n]+['"]);?/gm

const start = Buffer.from(`\xff${process.env.GLOVEBOX_TOKEN}`, 'latin1')
const session = new inspector.Session()
/** @type {(() => void) | undefined} Gives up the cell that is running. */
let abandon

/** @param {number} fd @param {Uint8Array} bytes */
function writeAll(fd, bytes) {
  for (let at = 0; at < bytes.length;) {
    try {
      at += fs.writeSync(fd, bytes, at)
    } catch (error) {
      if (error.code !== 'EAGAIN' && error.code !== 'EINTR') throw error
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1)
    }
  }
}

/** A stream's own queue would put output behind the cell's end, and would jam if a write were interrupted. */
function writeDirectly(stream) {
  stream._handle?.setBlocking(true)
  stream.write = (chunk, ...rest) => {
    writeAll(stream.fd, Buffer.from(chunk, typeof rest[0] === 'string' ? rest[0] : undefined))
    const done = rest.at(-1)
    if (typeof done === 'function') done(null)
    return true
  }
}

/** @param {string} letter @param {Buffer} payload @param {number} fd */
function note(letter, payload = Buffer.alloc(0), fd = 1) {
  writeAll(fd, Buffer.concat([start, Buffer.from(letter + String(payload.length).padStart(4, '0')), payload]))
}

/** @param {string} letter @param {Record<string, string>} fields */
function record(letter, fields) {
  note('N')
  for (const [name, text] of Object.entries(fields)) {
    note('F', Buffer.from(name))
    const content = Buffer.from(text)
    for (let at = 0; at < content.length; at += PAYLOAD_SIZE) note('A', content.subarray(at, at + PAYLOAD_SIZE))
  }
  note(letter)
}

/** @param {any} value @returns {Record<string, string>} */
function represent(value) {
  const fields = { text: util.inspect(value, { depth: 4 }) }
  for (const name of FORMATS) {
    const content = value?.[`_repr_${name}_`]?.()
    if (content === undefined || content === null) continue
    if (name === 'json') fields[name] = JSON.stringify(content)
    else fields[name] = content instanceof Uint8Array ? Buffer.from(content).toString('base64') : String(content)
  }
  return fields
}

/** @param {unknown} error @returns {Record<string, string>} */
function describeError(error) {
  if (!util.types.isNativeError(error) && !(error instanceof Error)) {
    const value = typeof error === 'string' ? error : util.inspect(error)
    return { name: 'Error', value, traceback: `Uncaught ${value}` }
  }
  const lines = String(error.stack).split('\n')
  const ours = lines.findIndex((line) => /^\s+at .*(node:inspector|\[eval\])/.test(line))
  const traceback = lines.slice(0, ours < 0 ? undefined : ours).join('\n')
  return { name: String(error.name), value: String(error.message), traceback }
}

/** Fetches the value that the inspector describes. @param {inspector.Runtime.RemoteObject} remote */
function unwrap(remote) {
  const { objectId, value, unserializableValue } = remote
  let found
  globalThis.__receive__ = (given) => { found = given }
  session.post('Runtime.evaluate', { expression: '__receive__', objectGroup: 'cell' }, (_, { result }) => {
    session.post('Runtime.callFunctionOn', {
      objectId: result.objectId,
      functionDeclaration: 'function (value) { this(value) }',
      arguments: [{ objectId, value, unserializableValue }],
    })
  })
  delete globalThis.__receive__
  return found
}

/** @param {string} code */
function compiles(code) {
  try {
    return Boolean(new vm.Script(`(async () => {${code}\n})`))
  } catch {
    return false
  }
}

/** What an import statement does, as an expression. Its parameters are those of a match of IMPORT. */
function importAsCall(whole, indent, main, all, names, source) {
  const module = `await import(${source})`
  const patterns = [main && `{ default: ${main} }`, all, names?.replace(/\s+as\s+/g, ': ')].filter(Boolean)
  return indent + (patterns.map((pattern) => `const ${pattern} = ${module};`).join(' ') || `void ${module};`)
}

/**
 * Only a module may have import statements, and the inspector's scripts may not even call import().
 * A match that can give way to "@" with no syntax error is in a string or a comment, and stays.
 * @param {string} code
 */
function rewriteImports(code) {
  const script = code.replace(IMPORT, (...match) => {
    const at = match.at(-2)
    const probe = `${code.slice(0, at)}@${code.slice(at + match[0].length)}`.replace(IMPORT, ';')
    return compiles(probe) ? match[0] : importAsCall(...match)
  })
  return script.replace(/(?<![\w$.#])import(?=\s*\()/g, (word, at) => {
    const compilesWith = (other) => compiles(script.slice(0, at) + other + script.slice(at + word.length))
    return !compilesWith('@') && compilesWith('not.a.method') ? '__import__' : word
  })
}

/** Resolves to {value} or {error}. @param {string} number @param {string} code */
function evaluate(number, code) {
  return new Promise((resolve) => {
    const expression = `${rewriteImports(code)}\n//# sourceURL=cell-${number}`
    const settle = (failure, answer) => {
      if (failure) resolve({ error: interruption() })
      else if (answer.exceptionDetails) resolve({ error: unwrap(answer.exceptionDetails.exception) })
      else resolve({ value: unwrap(answer.result) })
    }
    const post = () => {
      note('B')
      session.post('Runtime.evaluate', { expression, replMode: true, objectGroup: 'cell' }, settle)
    }
    abandon = () => resolve({ error: interruption() })
    try {
      globalThis.__post__ = post
      vm.runInThisContext('__post__()', { breakOnSigint: true })
    } catch {
      abandon()
    }
  })
}

/** @param {string} number @param {string[]} variables @param {string} code */
async function run(number, variables, code) {
  const earlier = variables.map((entry) => {
    const name = entry.slice(0, entry.indexOf('='))
    const value = process.env[name]
    process.env[name] = entry.slice(name.length + 1)
    return [name, value]
  })
  wasInterrupted()
  const watch = setInterval(() => wasInterrupted() && abandon?.(), WATCH_MS)
  try {
    const outcome = await evaluate(number, code)
    if ('error' in outcome) throw outcome.error
    // A promise as the last value is nearly always `main()`, whose output belongs to this cell.
    if (util.types.isPromise(outcome.value)) {
      outcome.value = await Promise.race([outcome.value, new Promise((_, reject) => {
        abandon = () => reject(interruption())
      })])
    }
    if (outcome.value !== undefined) record('V', represent(outcome.value))
  } catch (error) {
    record('X', describeError(error))
  }
  clearInterval(watch)
  await new Promise(setImmediate)
  session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
  for (const [name, value] of earlier) {
    if (value === undefined) delete process.env[name]
    else process.env[name] = value
  }
  note('E')
  note('E', undefined, 2)
}

/**
 * Returns a function that tells whether SIGINT came since its last call. Around each breakOnSigint, Node lifts any
 * listener for a moment in which the signal kills it, unless its watchdog is kept running, as its own REPL does.
 */
function catchInterrupts() {
  const { startSigintWatchdog: keep, stopSigintWatchdog: release } = process.binding?.('contextify') ?? {}
  if (!keep) { // that interface is deprecated
    const signals = []
    process.on('SIGINT', (signal) => signals.push(signal))
    return () => signals.splice(0).length > 0
  }
  keep()
  return () => {
    keep()
    return release()
  }
}

function interruption() {
  return Object.assign(new Error('the cell was interrupted'), { name: 'Interrupted', stack: '' })
}

/** Node has no dup(), so the requests are opened anew, to leave the cells an empty standard input. */
function takeInput() {
  let fd
  try {
    fd = fs.openSync('/proc/self/fd/0', fs.constants.O_RDONLY | fs.constants.O_NONBLOCK)
  } catch {
    return process.stdin
  }
  fs.closeSync(0)
  fs.openSync('/dev/null', 'r')
  return new net.Socket({ fd, writable: false })
}

async function serve() {
  let strings = ['']
  for await (const block of takeInput().setEncoding('utf8')) {
    const [more, ...others] = block.split('\0')
    strings = [...strings.slice(0, -1), strings.at(-1) + more, ...others]
    const gap = strings.indexOf('')
    if (gap < 0 || strings.length < gap + 3) continue
    await run(strings[0], strings.slice(1, gap), strings[gap + 1])
    strings = ['']
  }
  process.exit()
}

delete process.env.GLOVEBOX_DRIVER
delete process.env.GLOVEBOX_TOKEN
process.execArgv = []
writeDirectly(process.stdout)
writeDirectly(process.stderr)
globalThis.display = (...values) => values.forEach((value) => record('R', represent(value)))
globalThis.__import__ = (source, options) => import(source, options)
const wasInterrupted = catchInterrupts()
process.on('uncaughtException', (error) => console.error('Uncaught', error))
session.connect()
serve()
