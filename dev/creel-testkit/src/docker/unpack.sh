# Unpacks Debian's Docker into the current folder. Installing it would start an engine.
set -eu
apt-get -qq download docker.io containerd runc libseccomp2 libdevmapper1.02.1
for package in *.deb; do dpkg-deb -x "$package" . && rm "$package"; done
