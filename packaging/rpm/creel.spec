# `cargo xtask package` defines creel_version, creel_revision, and creel_tree, which holds the files.

# The files go in as they are, in a form that the rpm of RHEL 7 reads.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global _rpmformat 4

Name: creel
Version: %{creel_version}
Release: %{creel_revision}
Summary: YARN NodeManager and Celeborn shuffle worker in one small program
License: Apache-2.0
Requires: bash
Requires(pre): /usr/bin/getent, /usr/sbin/groupadd, /usr/sbin/useradd

%description
creel runs containers and serves shuffle on a worker machine of a Spark or
Hadoop cluster. Containers keep running while it is restarted or upgraded.

%install
cp -a "%{creel_tree}/." "%{buildroot}"

%files
%config(noreplace) /etc/default/creel
/usr/bin/creel
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/creel
/usr/share/creel
/usr/share/fish/vendor_completions.d/creel.fish
/usr/share/zsh/site-functions/_creel
%doc /usr/share/doc/creel
%doc /usr/share/man/man1/creel.1.gz
%license /usr/share/licenses/creel

%pre
getent group creel >/dev/null || groupadd --system creel
getent passwd creel >/dev/null ||
    useradd --system --gid creel --home-dir /var/lib/creel --shell /sbin/nologin creel

%preun
# $1 counts the packages that remain. In an upgrade the daemons run on.
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl --no-reload disable creel-master.service creel-node.service || true
    systemctl stop creel-master.service creel-node.service creel.slice || true
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi

%posttrans
# Nothing is enabled or started, since a node needs its cluster's settings first.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    systemctl try-restart creel-master.service creel-node.service || true
fi
