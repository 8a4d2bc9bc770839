//! A Kerberos realm: MIT's KDC on loopback, with keytabs and tickets.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::hadoop::Properties;
use crate::process::execute;
use crate::{Process, Run, Scratch, Signal, Subnet, free_port};

pub const REALM: &str = "CREEL.TEST";
const KDC: &str = "/usr/sbin/krb5kdc";
const SERVICES: [&str; 4] = ["rm", "nm", "hdfs", "HTTP"];
const USERS: [&str; 3] = ["alice", "bob", "yarn"];

/// Skips unless MIT's KDC is installed. Fails under `CI=true`.
#[macro_export]
macro_rules! needs_kdc {
    () => {
        if $crate::guard::is_quick() {
            return $crate::guard::skip("needs a KDC, so --quick leaves it out");
        }
        if !$crate::realm::is_installed() {
            return $crate::guard::missing("needs krb5-kdc, krb5-admin-server and krb5-user");
        }
    };
}

pub fn is_installed() -> bool {
    Path::new(KDC).exists()
}

/// It has the users `alice`, `bob` and `yarn`, and the services `rm`, `nm`, `hdfs` and `HTTP` on
/// `localhost`. Each goes by that short name here.
#[derive(Debug)]
pub struct Realm {
    kdc: Option<Process>,
    address: (Ipv4Addr, u16),
    scratch: Scratch,
}

impl Realm {
    pub fn start() -> Self {
        Self::with_ticket_seconds(3600)
    }

    pub fn with_ticket_seconds(seconds: u32) -> Self {
        Self::start_with(Ipv4Addr::LOCALHOST, seconds)
    }

    /// For the hosts of a [`Subnet`], which this thread has entered.
    pub fn at_head_of_subnet() -> Self {
        Self::start_with(Subnet::HEAD, 3600)
    }

    fn start_with(host: Ipv4Addr, seconds: u32) -> Self {
        let (scratch, port) = (Scratch::new(), free_port());
        let folder = scratch.display();
        let clients = format!(
            "[libdefaults]\ndefault_realm = {REALM}\nudp_preference_limit = 1\nrdns = false\n\
             qualify_shortname = \"\"\ndns_lookup_kdc = false\ndns_lookup_realm = false\n\
             dns_uri_lookup = false\ndns_canonicalize_hostname = false\n\
             [realms]\n{REALM} = {{\nkdc = {host}:{port}\n}}\n\
             [domain_realm]\nlocalhost = {REALM}\n"
        );
        let server = format!(
            "[logging]\ndefault = STDERR\n[realms]\n{REALM} = {{\nkdc_listen = \"\"\n\
             kdc_tcp_listen = {host}:{port}\ndatabase_name = {folder}/principals\n\
             key_stash_file = {folder}/stash\nmax_life = {seconds}s\n\
             default_principal_flags = +preauth\n}}\n"
        );
        scratch.write("krb5.conf", clients);
        scratch.write("kdc.conf", server);
        // With a hosts file of its own, Java never asks DNS.
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        scratch.write("hosts", format!("127.0.0.1 localhost {machine}\n"));
        fs::set_permissions(scratch.folder("replays"), Permissions::from_mode(0o1777)).unwrap();

        let mut realm = Self { kdc: None, address: (host, port), scratch };
        execute(realm.tool("/usr/sbin/kdb5_util").args(["create", "-s", "-P", "testing"]));
        SERVICES.into_iter().chain(USERS).for_each(|name| realm.add(name));
        realm.start_kdc();
        realm
    }

    /// Adds a principal with a keytab.
    pub fn add(&self, name: &str) {
        let principal = self.principal(name);
        self.administer(&["addprinc", "-randkey", &principal]);
        self.administer(&["ktadd", "-k", &self.keytab(name).to_string_lossy(), &principal]);
    }

    /// Runs one of `kadmin`'s commands.
    pub fn administer(&self, command: &[&str]) {
        execute(self.tool("/usr/sbin/kadmin.local").args(command));
    }

    pub fn principal(&self, name: &str) -> String {
        let host = if SERVICES.contains(&name) { "/localhost" } else { "" };
        format!("{name}{host}@{REALM}")
    }

    /// Only its owner can read it, which is whoever runs the test.
    pub fn keytab(&self, name: &str) -> PathBuf {
        self.scratch.join(format!("{name}.keytab"))
    }

    /// Logs in, and returns the value for `KRB5CCNAME`.
    pub fn ticket(&self, name: &str) -> String {
        let cache = format!("FILE:{}/{name}.ticket", self.scratch.display());
        let mut kinit = self.tool("kinit");
        kinit.args(["-c", &cache, "-k", "-t"]).arg(self.keytab(name)).arg(self.principal(name));
        execute(&mut kinit);
        cache
    }

    pub fn configuration(&self) -> PathBuf {
        self.scratch.join("krb5.conf")
    }

    /// What a JVM needs to know the realm, also in a container.
    pub fn java_options(&self) -> String {
        let folder = self.scratch.display();
        format!(
            "-Djava.security.krb5.conf={folder}/krb5.conf -Djdk.net.hosts.file={folder}/hosts \
             -Djava.net.preferIPv4Stack=true"
        )
    }

    /// The variables of a process, Java's or not, that knows the realm and has no ticket.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let folder = self.scratch.display();
        vec![
            ("KRB5_CONFIG", format!("{folder}/krb5.conf")),
            ("KRB5CCNAME", format!("FILE:{folder}/no.ticket")),
            ("KRB5RCACHEDIR", format!("{folder}/replays")),
            ("JAVA_TOOL_OPTIONS", self.java_options()),
        ]
    }

    /// The same with a fresh ticket of `name`.
    pub fn environment_of(&self, name: &str) -> Vec<(&'static str, String)> {
        let mut environment = self.environment();
        environment.retain(|(variable, _)| *variable != "KRB5CCNAME");
        environment.push(("KRB5CCNAME", self.ticket(name)));
        environment
    }

    /// Turns on Kerberos and service ACLs for YARN's RPC. Both `rm` and `nm` are the user `yarn`.
    pub fn settings(&self) -> Properties {
        let mut settings = Properties::default();
        let rules = format!("RULE:[2:$1@$0]([rn]m@{REALM})s/.*/yarn/ DEFAULT");
        settings
            .set("hadoop.security.authentication", "kerberos")
            .set("hadoop.security.authorization", true)
            .set("hadoop.security.auth_to_local", rules)
            .set("yarn.resourcemanager.principal", format!("rm/_HOST@{REALM}"))
            .set("yarn.resourcemanager.keytab", self.keytab("rm").display())
            .set("yarn.nodemanager.principal", self.principal("nm"))
            .set("yarn.nodemanager.keytab", self.keytab("nm").display());
        settings
    }

    pub fn stop_kdc(&mut self) {
        self.kdc.take().expect("the KDC runs").stop(Signal::KILL);
    }

    pub fn start_kdc(&mut self) {
        self.start_kdc_with(&[]);
    }

    /// With further variables in its environment.
    pub fn start_kdc_with(&mut self, variables: &[(&str, &str)]) {
        let mut kdc = self.tool(KDC).arg("-n").envs(variables.iter().copied()).start();
        kdc.wait_for("the KDC listens", |_| TcpStream::connect(self.address).ok());
        self.kdc = Some(kdc);
    }

    fn tool(&self, program: &str) -> Command {
        let mut tool = Command::new(program);
        tool.envs(self.environment()).env("KRB5_KDC_PROFILE", self.scratch.join("kdc.conf"));
        tool
    }
}
