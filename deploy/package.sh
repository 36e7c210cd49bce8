#!/bin/sh
# Packs a binary as a tarball, a .deb and the files of a container image. `cargo xtask dist` runs
# this on a static one. DEBFULLNAME and DEBEMAIL name the maintainer of the .deb.
# HOST_BINARY writes the manual pages in place of a binary for another processor.
# usage: package.sh BINARY FOLDER [GZIP_LEVEL]
set -eu
binary=$1 out=$2 level=${3:-9}
deploy=$(dirname "$0")
runnable=${HOST_BINARY:-$binary}
header=$(readelf --file-header "$binary")
case $header in
*AArch64*) processor=aarch64 architecture=arm64 ;;
*) processor=x86_64 architecture=amd64 ;;
esac
version=$("$runnable" --version | cut -d ' ' -f 2)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
maintainer="${DEBFULLNAME:-The profiler project} <${DEBEMAIL:-profiler@example.com}>"
umask 022

install -D "$binary" "$out/image-$architecture/usr/bin/profiler"
install -D -m 644 -t "$out/image-$architecture/etc/ssl/certs" /etc/ssl/certs/ca-certificates.crt

# The tarball's folder has the shape of /usr/local. Symbols stay, so that the profiler can name
# its own frames.
name=profiler-$version-$processor-linux
tree=$work/$name
install -D "$binary" "$tree/bin/profiler"
install -D -m 644 -t "$tree/lib/systemd/system" "$deploy/profiler.service"
sed -i '/^ExecStart=/s|$| --config /etc/profiler/profiler.toml|' "$tree/lib/systemd/system/profiler.service"
install -D -m 644 -t "$tree/share/doc/profiler" \
    "$deploy/profiler.toml" "$deploy/../README.md" "$deploy"/../LICENSE-*
install -D -m 644 -t "$tree/share/doc/profiler/docs" "$deploy"/../docs/*
mkdir -p "$tree/share/man/man1"
"$runnable" man-pages "$tree/share/man/man1"
completions() {
    mkdir -p "$(dirname "$tree/share/$2")"
    "$runnable" completions "$1" >"$tree/share/$2"
}
completions bash bash-completion/completions/profiler
completions zsh zsh/site-functions/_profiler
completions fish fish/vendor_completions.d/profiler.fish
tar --create --file "$out/$name.tar.gz" --use-compress-program "gzip -n -$level" \
    --sort name --owner 0 --group 0 --numeric-owner --directory "$work" "$name"

root=$work/deb
mkdir -p "$root/DEBIAN" "$root/etc/profiler"
mv "$tree" "$root/usr"
mv "$root/usr/lib" "$root/lib"
sed -i 's|/usr/local/bin|/usr/bin|' "$root/lib/systemd/system/profiler.service"
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
doc=$root/usr/share/doc/profiler
mv "$doc/profiler.toml" "$root/etc/profiler"
{
    echo 'MIT, as below, or at your option /usr/share/common-licenses/Apache-2.0.'
    echo
    cat "$doc/LICENSE-MIT"
} >"$doc/copyright"
rm "$doc"/LICENSE-*
cat >"$doc/changelog" <<END
profiler ($version) unstable; urgency=medium

  * Release $version.

 -- $maintainer  $(date -Ru -d "@${SOURCE_DATE_EPOCH:-$(date +%s)}")
END
gzip -9n "$doc/changelog" "$root"/usr/share/man/man1/*
install -D -m 644 "$deploy/debian/lintian-overrides" "$root/usr/share/lintian/overrides/profiler"
{
    cat "$deploy/debian/control"
    echo "Architecture: $architecture"
    echo "Version: $version"
    echo "Maintainer: $maintainer"
    echo "Installed-Size: $(du -sk "$root" | cut -f 1)"
} >"$root/DEBIAN/control"
echo /etc/profiler/profiler.toml >"$root/DEBIAN/conffiles"
for script in postinst prerm postrm; do
    install "$deploy/debian/$script.sh" "$root/DEBIAN/$script"
done
(cd "$root" && find lib usr -type f -exec md5sum {} + >DEBIAN/md5sums)
deb=profiler_${version}_$architecture.deb
dpkg-deb --root-owner-group -Z gzip -z "$level" --build "$root" "$out/$deb" >/dev/null

(cd "$out" && sha256sum profiler-*.tar.gz profiler_*.deb >SHA256SUMS)
