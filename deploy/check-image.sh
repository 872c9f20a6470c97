#!/usr/bin/env bash
# Builds the CPU image with buildah, starts it on loopback, and runs the demo against it from outside.
# It needs no container engine and no image registry, but it needs root, and `gradwire` on PATH.
# pip's variables must say where torch's CPU wheel is: PIP_EXTRA_INDEX_URL or PIP_FIND_LINKS.
# DEBIAN_MIRROR replaces debootstrap's default mirror.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/need.sh buildah debootstrap unshare pgrep python3 gradwire

fail() {
  echo "check-image: $*" >&2
  exit 1
}
[ "$(id -u)" = 0 ] || fail "debootstrap needs root"

kill_tree() {
  for child in $(pgrep -P "$1"); do kill_tree "$child"; done
  kill -KILL "$1" 2>/dev/null || true
}
work=$(mktemp -d)
runner=
trap '[ -z "$runner" ] || kill_tree "$runner"; wait; rm -rf "$work"' EXIT
export BUILDAH_ISOLATION=chroot
buildah=(buildah --storage-driver vfs --root "$work/storage" --runroot "$work/run")

echo "== The base"
rootfs=.tools/rootfs
if [ ! -e "$rootfs.ready" ]; then
  rm -rf "$rootfs"
  mkdir -p "$rootfs"
  debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
    bookworm "$rootfs" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >/dev/null
  touch "$rootfs.ready"
fi
base=$("${buildah[@]}" from scratch)
"${buildah[@]}" add --quiet "$base" "$rootfs" /
"${buildah[@]}" config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
"${buildah[@]}" commit --quiet --rm "$base" localhost/base >/dev/null

echo "== The image"
options=(--build-arg BASE=localhost/base --build-arg DEVICE=cpu --build-arg "TORCH=${TORCH:-torch==2.13.0+cpu}")
for name in PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_FIND_LINKS PIP_CERT; do
  value=${!name:-}
  if [ -e "$value" ]; then
    options+=(--volume "$(realpath "$value"):/mnt/$name:ro" --build-arg "$name=/mnt/$name")
  elif [ -n "$value" ]; then
    options+=(--build-arg "$name=$value")
  fi
done
# The OCI format has no health check.
"${buildah[@]}" build --format docker --pull-never "${options[@]}" -f deploy/Dockerfile -t localhost/gradwire .
container=$("${buildah[@]}" from --pull-never localhost/gradwire)
files=$("${buildah[@]}" mount "$container")
du -sh "$files/opt/gradwire"

# `buildah run` takes the image's user and variables, but not its commands.
from_image() {
  "${buildah[@]}" inspect --type image --format "{{range $1}}{{println .}}{{end}}" localhost/gradwire | grep .
}
mapfile -t entrypoint < <(from_image .Docker.Config.Entrypoint)
mapfile -t healthcheck < <(from_image .Docker.Config.Healthcheck.Test | tail -n +2)

echo "== It refuses to start without a token"
# Without a network, so that an image which did start would be open to nobody.
if refusal=$(timeout 60 unshare --net "${buildah[@]}" run "$container" -- "${entrypoint[@]}" 2>&1); then
  fail "it ran without a token"
fi
grep -e "needs --token-file" <<<"$refusal" || fail "it failed for another reason: $refusal"

echo "== It serves"
GRADWIRE_TOKEN=$(python3 -c "import secrets; print(secrets.token_hex())")
export GRADWIRE_TOKEN
echo "$GRADWIRE_TOKEN" >"$work/tokens"
chmod 644 "$work/tokens"
"${buildah[@]}" run --volume "$work/tokens:/run/secrets/tokens:ro" \
  --env GRADWIRE_SERVER_LISTEN=127.0.0.1:0 --env GRADWIRE_SERVER_HEALTH_LISTEN=127.0.0.1:0 \
  "$container" -- "${entrypoint[@]}" --token-file /run/secrets/tokens >"$work/output" &
runner=$!
for _ in $(seq 600); do
  if grep -qs "^health on" "$work/output" || ! kill -0 "$runner"; then break; fi
  sleep 0.2
done
address=$(sed -n "s/^listening on //p" "$work/output")
[ -n "$address" ] || fail "it did not start"
# An engine would signal the first process below buildah's own.
server=$runner
while [[ $(cut -d "" -f 1 "/proc/$server/cmdline") == *buildah* ]]; do server=$(pgrep -P "$server"); done
[ "$(stat -c %u "/proc/$server")" = 10001 ] || fail "it does not run as user 10001"
is_healthy() {
  "${buildah[@]}" run --env "GRADWIRE_SERVER_HEALTH_LISTEN=$(sed -n "s/^health on //p" "$work/output")" \
    "$container" -- "${healthcheck[@]}"
}
is_healthy || fail "the health check failed"
gradwire demo "$address"
if GRADWIRE_TOKEN=wrong gradwire info "$address"; then fail "it took a wrong token"; fi

echo "== It stops on SIGTERM"
kill -TERM "$server"
wait "$runner" || fail "it exited with $?"
runner=
if is_healthy; then fail "the health check passes without a server"; fi
# buildah cannot make the root read-only, so this looks for what the server wrote.
written=$(find "$files" -xdev -uid 10001 -not -path "$files/tmp/*")
[ -z "$written" ] || fail "it wrote outside /tmp: $written"
echo "The image passed."
