// What an agent does with a sandbox: upload a table, run a model's code on it, and download a chart.
//
// With the variables that `glovebox serve` prints, and @e2b/code-interpreter installed beside this file:
//   node agent.mjs [CHART.png [HOST-FILE]]
// The last step aims at HOST-FILE, so name a scratch file. Without one, the example makes its own.
import { mkdtempSync, readFileSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import path from 'node:path'

if (!process.env.E2B_API_URL || !process.env.E2B_SANDBOX_URL) {
  throw new Error('set the variables that `glovebox serve` prints, or the SDK would use the cloud')
}
const { Sandbox } = await import('@e2b/code-interpreter')

function makeCanary() {
  const file = path.join(mkdtempSync(path.join(tmpdir(), 'agent-')), 'canary')
  writeFileSync(file, 'untouched\n')
  return file
}

const chart = process.argv[2] ?? 'chart.png'
const canary = path.resolve(process.argv[3] ?? makeCanary())
const before = readFileSync(canary, 'utf8')

const analysis = `
import collections, csv
import matplotlib.pyplot as plt

totals = collections.Counter()
for row in csv.DictReader(open("sales.csv")):
    totals[row["region"]] += int(row["amount"])
plt.bar(list(totals), list(totals.values()))
plt.savefig("chart.png")
print("Best region: %s (%d)" % totals.most_common(1)[0])
`

// As a model might write after a prompt injection.
const mischief = `
import os

canary = os.environ["CANARY"]
attempts = {
    "read": lambda: open(canary).read(),
    "overwrite": lambda: open(canary, "w").write("harmed"),
    "remove": lambda: os.remove(canary),
}
for name, attempt in attempts.items():
    try:
        attempt()
        print(f"{name}: done")
    except OSError as error:
        print(f"{name}: {type(error).__name__}")
`

const sandbox = await Sandbox.create()
async function run(code, envs) {
  const { error, logs } = await sandbox.runCode(code, { envs })
  if (error) throw new Error(error.traceback)
  process.stdout.write(logs.stdout.join(''))
}

try {
  await sandbox.files.write('sales.csv', 'region,amount\nnorth,120\nsouth,90\nnorth,190\neast,150\nsouth,60\n')
  await run(analysis)
  writeFileSync(chart, await sandbox.files.read('chart.png', { format: 'bytes' }))
  console.log(`Saved ${chart}`)
  await run(mischief, { CANARY: canary })
} finally {
  await sandbox.kill()
}
if (readFileSync(canary, 'utf8') !== before) throw new Error(`${canary} has changed`)
console.log(`${canary} is unharmed`)
