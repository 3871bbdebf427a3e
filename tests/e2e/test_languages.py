"""Python, Node and Bash scripts give the output and status that they give on Linux."""
import pytest

PYTHON = """
import asyncio, concurrent.futures, hashlib, json, os, sqlite3, subprocess, sys, tempfile

with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(list(pool.map(lambda n: hashlib.sha1(bytes(n * 50000)).hexdigest()[:8], range(8))))
child = subprocess.run(["sh", "-c", "tr a-z A-Z; echo oops >&2; exit 4"], input="abc", capture_output=True, text=True)
print(child.stdout, child.stderr, child.returncode)
with subprocess.Popen(["sleep", "30"]) as sleeper:
    sleeper.terminate()
print(sleeper.returncode)
with tempfile.TemporaryDirectory() as folder:
    database = sqlite3.connect(os.path.join(folder, "db"))
    database.executescript("create table t(x); insert into t values (1), (2);")
    print(json.dumps(database.execute("select sum(x) from t").fetchall()), os.listdir(folder))
print(asyncio.run(asyncio.sleep(0.01, "slept")))
print("bye", file=sys.stderr)
sys.exit(3)
"""

NODE = """
const {execFile, spawnSync} = require('child_process'), fs = require('fs'), {promisify} = require('util');
(async () => {
  await new Promise(done => { setTimeout(done, 20); setTimeout(console.log, 1, 'timer'); });
  await fs.promises.mkdir('a/b', {recursive: true});
  await fs.promises.writeFile('a/b/c', 'é'.repeat(70000));
  fs.renameSync('a/b/c', 'a/d');
  console.log(fs.readdirSync('a'), fs.statSync('a/d').size);
  console.log((await promisify(execFile)('wc', ['-c', 'a/d'])).stdout);
  console.log(spawnSync('sh', ['-c', 'kill -KILL $$']).signal, spawnSync('absent').error.code);
  console.error('bye');
  process.exitCode = 3;
})();
"""

BASH = """
seq 20000 | grep 7 | sort -r | head -3; echo "${PIPESTATUS[0]} ${PIPESTATUS[3]}"
yes | head -1; echo "${PIPESTATUS[@]}"
(exit 5) & wait $!; echo "job $?"
mkfifo ready; sh -c 'echo > ready; exec sleep 30' & read -r < ready; jobs -r | wc -l; kill $!; wait $!; echo "killed $?"
trap 'echo trapped' USR1; kill -USR1 $$
diff <(echo a) <(echo b); cat <<< "$(echo nested | tr a-z A-Z)"
absent 2>/dev/null; echo $?
echo bye >&2; exit 3
"""


@pytest.mark.parametrize("name, interpreter, code", [
    ("job.py", "python3", PYTHON), ("job.js", "node", NODE), ("job.sh", "bash", BASH)], ids=["python", "node", "bash"])
def test_a_script_behaves_as_on_linux(box, name, interpreter, code):
    box.write(name, code)
    ours = box.run(name)
    linux = box.host(interpreter, name, env={"LANG": "C.UTF-8", "PATH": "/usr/local/bin:/usr/bin:/bin"})
    assert (linux.returncode, linux.stderr) == (3, "bye\n")
    assert (ours.returncode, ours.stdout, ours.stderr) == (linux.returncode, linux.stdout, linux.stderr)
