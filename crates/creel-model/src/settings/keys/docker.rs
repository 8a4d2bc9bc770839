//! Keys of the Docker runtime.

use std::path::PathBuf;

use crate::settings::settings;

settings! {
    /// The runtimes that jobs may ask for: `default`, `docker`.
    ALLOWED_RUNTIMES: Vec<String> = "yarn.nodemanager.runtime.linux.allowed-runtimes", default "default";
    /// The runtime of a job that names none.
    DEFAULT_RUNTIME: String = "yarn.nodemanager.runtime.linux.type", default "default";
    /// The image of a job that names none.
    IMAGE: Option<String> = "yarn.nodemanager.runtime.linux.docker.image-name";
    /// Whether an image is pulled at every launch, and not only when it is missing.
    IMAGE_UPDATE: bool = "yarn.nodemanager.runtime.linux.docker.image-update", default "false";
    /// The networks that jobs may ask for.
    NETWORKS: Vec<String> = "yarn.nodemanager.runtime.linux.docker.allowed-container-networks",
        default "host,none,bridge";
    /// The network of a job that names none.
    NETWORK: String = "yarn.nodemanager.runtime.linux.docker.default-container-network", default "host";
    /// The engine's own runtimes that jobs may ask for.
    ENGINE_RUNTIMES: Vec<String> = "yarn.nodemanager.runtime.linux.docker.allowed-container-runtimes",
        default "runc";
    /// The capabilities of every container, or `none`.
    CAPABILITIES: Vec<String> = "yarn.nodemanager.runtime.linux.docker.capabilities",
        default "CHOWN,DAC_OVERRIDE,FSETID,FOWNER,MKNOD,NET_RAW,SETGID,SETUID,SETFCAP,SETPCAP,NET_BIND_SERVICE,SYS_CHROOT,KILL,AUDIT_WRITE";
    /// Whether jobs may ask for a privileged container.
    PRIVILEGED: bool = "yarn.nodemanager.runtime.linux.docker.privileged-containers.allowed",
        default "false";
    /// The users and groups who may.
    PRIVILEGED_ACL: Option<String> = "yarn.nodemanager.runtime.linux.docker.privileged-containers.acl";
    /// Whether jobs may ask to see the machine's processes.
    HOST_PIDS: bool = "yarn.nodemanager.runtime.linux.docker.host-pid-namespace.allowed", default "false";
    /// `source:target` pairs that every container gets to read.
    READ_ONLY_MOUNTS: Vec<String> = "yarn.nodemanager.runtime.linux.docker.default-ro-mounts";
    /// Those that it gets to write too.
    WRITABLE_MOUNTS: Vec<String> = "yarn.nodemanager.runtime.linux.docker.default-rw-mounts";
    /// Where every container gets a tmpfs.
    TMPFS_MOUNTS: Vec<String> = "yarn.nodemanager.runtime.linux.docker.default-tmpfs-mounts";

    /// `module.enabled` in the `[docker]` section of `container-executor.cfg`, which holds the keys
    /// below too. They count only in a file that only root can change.
    ENABLED: bool = "docker.module.enabled", default "false";
    /// The engine's client, which runs as root.
    BINARY: PathBuf = "docker.binary", default "/usr/bin/docker";
    /// The registries whose images may run. `library` stands for names without a `/`.
    TRUSTED_REGISTRIES: Vec<String> = "docker.trusted.registries";
    /// The capabilities that containers may be given.
    ALLOWED_CAPABILITIES: Vec<String> = "docker.allowed.capabilities";
    /// The networks that they may join.
    ALLOWED_NETWORKS: Vec<String> = "docker.allowed.networks";
    /// The engine's runtimes that they may name.
    ALLOWED_ENGINE_RUNTIMES: Vec<String> = "docker.allowed.runtimes";
    /// The files and folders that they may mount to read, with all beneath them.
    ALLOWED_READ_ONLY: Vec<PathBuf> = "docker.allowed.ro-mounts";
    /// Those that they may mount to write too.
    ALLOWED_WRITABLE: Vec<PathBuf> = "docker.allowed.rw-mounts";
    /// Whether members of the group `root` or `docker` may have privileged containers.
    PRIVILEGED_ENABLED: bool = "docker.privileged-containers.enabled", default "false";
    /// The registries of privileged containers. Unset, every trusted one will do.
    PRIVILEGED_REGISTRIES: Vec<String> = "docker.privileged-containers.registries";
    /// Whether containers may see the machine's processes.
    HOST_PIDS_ENABLED: bool = "docker.host-pid-namespace.enabled", default "false";
    /// Whether setuid programs in an image are without effect. Hadoop's default is false.
    NO_NEW_PRIVILEGES: bool = "docker.no-new-privileges.enabled", default "true";
    /// Where the sources of a starting container's mounts are bound. Only root may change it, and the engine must see mounts made there.
    STAGING_DIR: PathBuf = "docker.staging-dir", default "/run/creel-docker";
}

/// Whether `key` is one of the rules that only root sets.
pub fn is_roots(key: &str) -> bool {
    key.starts_with("docker.")
}
