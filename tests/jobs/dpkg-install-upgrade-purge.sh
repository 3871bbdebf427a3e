#!/bin/bash
# Builds two versions of a package, then installs, upgrades, verifies and purges it with dpkg, under a root of its own.
# needs: dpkg
set -euo pipefail
for v in $(compgen -e); do unset "$v" 2>/dev/null || true; done
export PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1
T=$(mktemp -d)
trap 'cd /; rm -rf "$T"' EXIT
trap 'echo "FAIL at line $LINENO: $BASH_COMMAND" >&2' ERR
export HOME=$T TMPDIR=$T; cd "$T"
umask 022
build() {
  local tree=tree-$1
  mkdir -p "$tree"/{DEBIAN,etc,usr/bin,usr/share/demo}
  printf 'Package: demo\nVersion: %s\nArchitecture: all\nMaintainer: A <a@b>\nDescription: demo\n' "$1" > "$tree/DEBIAN/control"
  cat > "$tree/DEBIAN/postinst" <<'EOF'
#!/bin/sh
echo "$1 from ${2:-nothing}" >> "$DPKG_ROOT/calls"
EOF
  printf '#!/bin/sh\necho %s\n' "$1" > "$tree/usr/bin/demo"
  chmod 755 "$tree/DEBIAN/postinst"; chmod 4755 "$tree/usr/bin/demo"
  ln "$tree/usr/bin/demo" "$tree/usr/bin/demo-hard"; ln -s demo "$tree/usr/bin/demo-soft"
  echo /etc/demo.conf > "$tree/DEBIAN/conffiles"; echo default > "$tree/etc/demo.conf"
  for i in $(seq "$1" 200); do seq "$i" > "$tree/usr/share/demo/$i"; done
  (cd "$tree"; find usr -type f -exec md5sum {} + > DEBIAN/md5sums)
  dpkg-deb --root-owner-group -b "$tree" "demo-$1.deb" > /dev/null
}
in_root() { dpkg --root="$T/root" --log="$T/log" --force-not-root --force-script-chrootless "$@"; }
build 1; build 2
mkdir -p root/var/lib/dpkg
in_root -i demo-1.deb
[ "$(root/usr/bin/demo-soft)" = 1 ]
echo edited > root/etc/demo.conf
in_root -i demo-2.deb
[ "$(root/usr/bin/demo-hard)" = 2 ]
[ "$(stat -c '%a %h' root/usr/bin/demo)" = '4755 2' ]
[ ! -e root/usr/share/demo/1 ]
[ "$(cat root/etc/demo.conf root/calls | xargs)" = 'edited configure from nothing configure from 1' ]
[ "$(in_root --verify demo | awk '{print $NF}')" = /etc/demo.conf ]
in_root --purge demo
[ "$(find root -name 'demo*' | wc -l)" = 0 ]
echo ok
