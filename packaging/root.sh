#!/bin/sh
# Fills a directory with all that the image holds: root.sh BINARY DIRECTORY
# The Dockerfile and image.sh both use it. It takes the libraries from this machine, so it runs on Linux.
set -eu
binary=$1
root=$2
certificates=${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}

if [ ! -f "$certificates" ]; then
  echo "$certificates is missing. Install ca-certificates, or name a bundle in SSL_CERT_FILE." >&2
  exit 1
fi
libraries=$(ldd "$binary")

install -D "$binary" "$root/bin/aws-ccm"
# The Go CCM's entrypoint, for manifests that spell it out.
ln -s aws-ccm "$root/bin/aws-cloud-controller-manager"
for library in $(echo "$libraries" | grep -o '/[^ ]*'); do
  install -D "$library" "$root$library"
done
install -D -m 644 "$certificates" "$root/etc/ssl/certs/ca-certificates.crt"
