#!/bin/bash
# Packs two packages, installs them with npm, again from the lock file, and runs their scripts.
# needs: nodejs npm
set -euo pipefail
for v in $(compgen -e); do unset "$v" 2>/dev/null || true; done
export PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1
T=$(mktemp -d)
trap 'cd /; rm -rf "$T"' EXIT
trap 'echo "FAIL at line $LINENO: $BASH_COMMAND" >&2' ERR
export HOME=$T TMPDIR=$T; cd "$T"
export npm_config_offline=true npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false
mkdir sum tool app
echo '{"name": "sum", "version": "1.0.0"}' > sum/package.json
echo 'module.exports = xs => xs.reduce((a, b) => a + b);' > sum/index.js
for i in $(seq 200); do echo "exports.n = $i;" > "sum/part$i.js"; done
cat > tool/package.json <<'EOF'
{"name": "tool", "version": "1.0.0", "bin": {"add": "add.js"}, "peerDependencies": {"sum": "1"},
 "scripts": {"postinstall": "echo built > built.txt"}}
EOF
cat > tool/add.js <<'EOF'
#!/usr/bin/env node
console.log(require("sum")(process.argv.slice(2).map(Number)));
EOF
npm pack --silent ./sum ./tool
cd app
echo '{"name": "app", "version": "1.0.0", "scripts": {"test": "add 1 2 3"}}' > package.json
npm install ../sum-1.0.0.tgz ../tool-1.0.0.tgz
[ "$(npm test --silent)" = 6 ]
npm ci
diff -r ../sum node_modules/sum
[ "$(cat node_modules/tool/built.txt)" = built ]
[ "$(npx --no add 4 5)" = 9 ]
npm uninstall tool
[ ! -L node_modules/.bin/add ]
echo ok
