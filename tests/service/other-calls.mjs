// The SDK's calls that client-check.mjs leaves out. test_sdk.py runs this, with the variables of its own service.
import assert from 'node:assert/strict'
import { createRequire } from 'node:module'
import path from 'node:path'
import { test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_VOLUME_API_URL']) {
  assert.match(process.env[name] ?? '', /^http:\/\/127\.0\.0\.1:\d+$/, `${name} must name the test's service`)
}
assert.match(process.env.E2B_DOMAIN, /^localhost:/)
const { Sandbox, Volume, Template } = createRequire(path.join(process.cwd(), 'package.json'))('e2b')

const stdout = async (box, command, options) => (await box.commands.run(command, options)).stdout

async function until(probe) {
  for (const deadline = Date.now() + 30_000; !(await probe()); await sleep(50)) {
    assert.ok(Date.now() < deadline, `gave up waiting for ${probe}`)
  }
}

function withSandbox(name, body) {
  test(name, async () => {
    const box = await Sandbox.create()
    await body(box).finally(() => box.kill())
  })
}

withSandbox('users', async (box) => {
  assert.equal(await stdout(box, 'echo $USER $HOME $PWD; id -un'), 'user /home/user /home/user\nuser\n')
  assert.equal(await stdout(box, 'echo $USER $HOME $PWD; id -u', { user: 'root' }), 'root /root /root\n0\n')
  assert.equal(await stdout(box, 'pwd', { user: 'nobody' }), '/\n')
  await assert.rejects(box.commands.run('true', { user: 'absent' }), { name: 'AuthenticationError' })
  await assert.rejects(box.files.write('/etc/motd', 'x'), /Permission denied/)
  await box.files.write('~/secret', 'x', { user: 'root' })
  assert.equal((await box.files.getInfo('/root/secret', { user: 'root' })).owner, 'root')
  await assert.rejects(box.files.read('/root/secret'), /Permission denied/)
})

withSandbox('git helpers', async (box) => {
  await box.git.init('/home/user/one', { initialBranch: 'main' })
  await box.git.configureUser('Tester', 'tester@example.invalid')
  await box.files.write('one/a b.txt', 'text')
  assert.equal((await box.git.status('/home/user/one')).isClean, false)
  await box.git.add('/home/user/one')
  await box.git.commit('/home/user/one', `It's "quoted"`)
  await box.git.clone('/home/user/one', { path: '/home/user/two' })
  await box.git.createBranch('/home/user/two', 'side')
  assert.equal((await box.git.branches('/home/user/two')).currentBranch, 'side')
  assert.equal(await box.files.read('two/a b.txt'), 'text')
})

withSandbox('watches', async (box) => {
  const seen = new Set()
  await box.files.makeDir('top/below')
  const watch = await box.files.watchDir('top', (event) => seen.add(`${event.type} ${event.name}`), { recursive: true })
  await box.commands.run('cd top; echo x >below/a; chmod 600 below/a; mv below/a b; rm b')
  await until(() => seen.has('remove b'))
  await watch.stop()
  assert.deepEqual([...seen], ['create below/a', 'write below/a', 'chmod below/a', 'rename below/a', 'create b', 'remove b'])
  await assert.rejects(box.files.watchDir('absent', () => {}), { name: 'FileNotFoundError' })
})

withSandbox('odd names, links and gzip', async (box) => {
  const names = ['a "q" é.txt', 'line\nend', '100%.txt', 'semi;colon=', 'back\\slash']
  await box.files.write(names.map((name) => ({ path: `odd/${name}`, data: name })))
  for (const name of names) assert.equal(await box.files.read(`odd/${name}`), name)
  await box.commands.run(`mkdir more; touch more/$'\\xff'; ln -s ../odd more/link`)
  const listed = (await box.files.list('more')).map((entry) => [entry.name, entry.type, entry.symlinkTarget])
  assert.deepEqual(listed.sort(), [['link', 'dir', '../odd'], ['\ufffd', 'file', undefined]])
  await box.files.write('zipped', 'z'.repeat(1 << 20), { gzip: true })
  assert.equal(await box.files.read('zipped', { gzip: true }), 'z'.repeat(1 << 20))
  await assert.rejects(box.files.read('odd'), { name: 'InvalidArgumentError' })
  assert.equal(await box.files.exists('zipped/below'), false)
})

withSandbox('signed URLs', async (box) => {
  const form = new FormData()
  form.append('file', new Blob(['signed']), 'ignored')
  const upload = await box.uploadUrl('a b+c.txt', { useSignatureExpiration: 600 })
  assert.equal((await fetch(upload, { method: 'POST', body: form })).status, 200)
  const download = await box.downloadUrl('a b+c.txt')
  assert.equal(await (await fetch(download)).text(), 'signed')
  const refused = [
    fetch(upload),
    fetch(download, { method: 'POST', body: 'x' }),
    fetch(download.replace('c.txt', 'd.txt')),
    fetch(`${download}&username=root`),
    fetch(await box.downloadUrl('a b+c.txt', { useSignatureExpiration: -10 })),
  ]
  for (const response of await Promise.all(refused)) assert.equal(response.status, 401, response.url)
})

withSandbox('terminals can be rejoined and killed', async (box) => {
  let screen = ''
  const first = await box.pty.create({ cols: 80, rows: 24, onData() {} })
  await first.disconnect()
  const second = await box.pty.connect(first.pid, { onData: (bytes) => { screen += Buffer.from(bytes) } })
  await box.pty.sendInput(first.pid, Buffer.from('echo $((6 * 7))$TERM\n'))
  await until(() => screen.includes('42xterm'))
  assert.equal(await box.pty.kill(first.pid), true)
  await assert.rejects(second.wait(), { exitCode: -1 })
})

withSandbox("a command lasts as long as its children's output", async (box) => {
  assert.equal(await stdout(box, '(sleep 0.2; echo late) &'), 'late\n')
  assert.equal(await stdout(box, 'sleep 60 >/dev/null 2>&1 & echo started'), 'started\n')
  for (const command of ['sleep 60 &', 'setsid timeout 60 sh -c "while echo more; do sleep 0.01; done" &']) {
    const job = await box.commands.run(`${command} echo started`, { background: true })
    await until(() => job.stdout.includes('started'))
    assert.equal(await job.kill(), true)
  }
  await until(async () => (await box.commands.list()).length === 0)
})

withSandbox('killing a sandbox ends its streams', async (box) => {
  const job = await box.commands.run('sleep 60', { background: true })
  const ended = assert.rejects(job.wait(), { name: 'SandboxNotRunningError' })
  await box.kill()
  await ended
})

withSandbox('metrics, timeouts and hosts', async (box) => {
  await box.files.write('bulk', 'x'.repeat(1 << 20))
  const sample = (await box.getMetrics()).at(-1)
  assert.ok(sample.diskUsed >= 1 << 20 && sample.memUsed >= sample.diskUsed && sample.memTotal === 2 ** 30)
  assert.deepEqual(await box.getMetrics({ end: new Date(1000) }), [])
  const { endAt } = await box.getInfo()
  await Sandbox.connect(box.sandboxId, { timeoutMs: 1000 })
  assert.deepEqual((await box.getInfo()).endAt, endAt)
  await Sandbox.connect(box.sandboxId, { timeoutMs: 900_000 })
  assert.ok((await box.getInfo()).endAt > endAt)
  assert.equal(box.getHost(8000), `8000-${box.sandboxId}.${process.env.E2B_DOMAIN}`)
})

withSandbox('what is missing says so', async (box) => {
  const calls = [
    () => box.pause(),
    () => box.fork(),
    () => box.createSnapshot(),
    () => Template.build(Template().fromBaseImage(), 'name'),
    () => Sandbox.create({ lifecycle: { onTimeout: 'pause' } }),
    () => Sandbox.create({ network: { rules: { 'example.invalid': [{ transform: { headers: { a: 'b' } } }] } } }),
  ]
  for (const call of calls) await assert.rejects(call(), /glovebox does not offer/)
  await assert.rejects(Sandbox.create('absent'), /no template 'absent'/)
})

test('pages come in order, and a repeated create makes one sandbox', async () => {
  const metadata = { group: 'pages' }
  const boxes = []
  for (const idempotencyKey of ['a', 'b', 'c', 'c']) boxes.push(await Sandbox.create({ metadata, idempotencyKey }))
  const ids = boxes.slice(0, 3).map((box) => box.sandboxId)
  async function list(options, query) {
    const found = []
    for (const pages = Sandbox.list({ limit: 2, ...options, query: { metadata, ...query } }); pages.hasNext; ) {
      found.push((await pages.nextItems()).map((info) => info.sandboxId))
    }
    return found
  }
  assert.deepEqual(await list(), [[ids[2], ids[1]], [ids[0]]])
  assert.deepEqual(await list({ order: 'asc' }), [[ids[0], ids[1]], [ids[2]]])
  assert.deepEqual(await list({}, { state: ['paused'] }), [[]])
  assert.deepEqual(await list({}, { startedAfter: (await boxes[2].getInfo()).startedAt }), [[ids[2]]])
  await Promise.all(boxes.map((box) => box.kill()))
})

test('volumes', async () => {
  const volume = await Volume.create('data')
  await assert.rejects(Volume.create('data'), /already/)
  assert.equal((await volume.makeDir('/a/b', { force: true, mode: 0o700 })).mode, 0o700)
  const large = 'v'.repeat(700_000)
  await Promise.all([volume.writeFile('/a/b/large', large), volume.writeFile('/note', 'in'), volume.writeFile('/empty', '')])
  await assert.rejects(volume.writeFile('/note', 'lost', { force: false }), /File exists/)
  assert.equal((await volume.updateMetadata('/note', { mode: 0o600 })).mode, 0o600)
  assert.deepEqual((await volume.list('/', { depth: 3 })).map((entry) => entry.path).sort(),
    ['/a', '/a/b', '/a/b/large', '/empty', '/note'])

  const box = await Sandbox.create({ volumeMounts: { '/mnt/data': volume } })
  assert.equal(await stdout(box, 'cat /mnt/data/note; echo out >/mnt/data/result'), 'in')
  await assert.rejects(Sandbox.create({ volumeMounts: { '/mnt/data': 'data' } }), /in use/)
  await assert.rejects(volume.writeFile('/note', 'x'), /in use/)
  await box.kill()

  const again = await Volume.connect(volume.volumeId)
  assert.deepEqual([await again.readFile('/result'), await again.readFile('/empty')], ['out\n', ''])
  assert.equal(await again.readFile('/a/b/large'), large)
  await again.remove('/a')
  assert.equal(await again.exists('/a/b/large'), false)
  assert.deepEqual(await Volume.list(), [{ volumeId: 'data', name: 'data' }])
  assert.deepEqual([await Volume.destroy('data'), await Volume.destroy('data')], [true, false])
})
