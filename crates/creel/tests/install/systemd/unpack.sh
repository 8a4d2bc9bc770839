# Unpacks a small Debian with systemd, dpkg and rpm into the current folder. No package's script
# runs, so this needs no root, and does by hand the little that the guest would miss.
set -eu
packages=$(apt-get -s -o Dir::State::status=/dev/null install --no-install-recommends \
    base-files base-passwd bash coreutils dash diffutils dpkg grep init-system-helpers libc-bin \
    libgcc-s1 mount passwd perl-base rpm sed systemd usr-is-merged | awk '/^Inst/ { print $2 }')
apt-get -qq download ${packages:?run apt-get update first}

for folder in bin sbin lib lib64; do mkdir -p usr/$folder && ln -s usr/$folder $folder; done
mkdir -p var/lib/dpkg/info var/lib/dpkg/updates
echo 1 >var/lib/dpkg/info/format
for package in *.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink \
        --exclude='./usr/share/doc/*' --exclude='./usr/share/man/*' --exclude='./usr/share/locale/*'
    { dpkg-deb --field "$package" && printf 'Status: install ok installed\n\n'; } >>var/lib/dpkg/status
    name=$(dpkg-deb --show --showformat='${binary:Package}' "$package")
    : >"var/lib/dpkg/info/$name.list"
    rm "$package"
done

cp usr/share/base-passwd/passwd.master etc/passwd
cp usr/share/base-passwd/group.master etc/group
cp usr/share/libc-bin/nsswitch.conf etc/
echo '127.0.0.1 localhost' >etc/hosts
echo localhost >etc/hostname
# With an id, systemd does not take this for a first boot, at which it would enable every unit.
echo 0123456789abcdef0123456789abcdef >etc/machine-id
