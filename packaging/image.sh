#!/bin/sh
# Writes an image without a container engine: image.sh BINARY HOST/NAME:TAG ARCHIVE
# The archive is an OCI layout with Docker's manifest beside it, so that either kind of tool loads it. The same
# binary and libraries give the same bytes.
set -eu
binary=$1
name=$2
archive=$3

case $(uname -sm) in
  "Linux x86_64") architecture=amd64 ;;
  "Linux aarch64") architecture=arm64 ;;
  *) echo "This works on Linux, on amd64 or arm64. Elsewhere, build the Dockerfile." >&2; exit 1 ;;
esac

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
image=$work/image
mkdir -p "$work/root" "$image/blobs/sha256"

# The names are listed, so that no path in the archive begins with "./".
pack() { tar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -C "$1" -cf "$2" $(ls "$1"); }
digest() { sha256sum "$1" | cut -d ' ' -f 1; }
# Stores a file as a blob, and prints the fields that refer to it.
store() {
  cp "$1" "$image/blobs/sha256/$(digest "$1")"
  printf '"mediaType": "application/vnd.oci.image.%s", "digest": "sha256:%s", "size": %s' "$2" "$(digest "$1")" "$(wc -c <"$1")"
}

"$(dirname "$0")/root.sh" "$binary" "$work/root"
pack "$work/root" "$work/layer"
gzip --no-name --keep "$work/layer"

cat >"$work/config" <<END
{
  "architecture": "$architecture", "os": "linux",
  "config": {"Entrypoint": ["/bin/aws-ccm"], "User": "65532:65532", "Env": ["PATH=/bin"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(digest "$work/layer")"]}
}
END
cat >"$work/manifest" <<END
{
  "schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json",
  "config": {$(store "$work/config" config.v1+json)},
  "layers": [{$(store "$work/layer.gz" layer.v1.tar+gzip)}]
}
END
cat >"$image/index.json" <<END
{
  "schemaVersion": 2,
  "manifests": [{
    $(store "$work/manifest" manifest.v1+json),
    "platform": {"architecture": "$architecture", "os": "linux"},
    "annotations": {"org.opencontainers.image.ref.name": "$name"}
  }]
}
END
cat >"$image/manifest.json" <<END
[{"Config": "blobs/sha256/$(digest "$work/config")", "RepoTags": ["$name"], "Layers": ["blobs/sha256/$(digest "$work/layer.gz")"]}]
END
echo '{"imageLayoutVersion": "1.0.0"}' >"$image/oci-layout"

pack "$image" "$archive"
echo "$archive holds $name for $architecture."
