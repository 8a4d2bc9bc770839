//! Kerberos with privacy on YARN's RPC, and TLS on every port of the shuffle.

use std::os::unix::fs::chown;
use std::path::Path;
use std::sync::Arc;

use creel_linux::gssapi::{self, Keytab};
use creel_linux::user::User;
use creel_model::Settings;
use creel_testkit::celeborn::Tls;
use creel_testkit::keytool::Certificate;
use creel_testkit::{Realm, hadoop};
use creel_yarn::rpc::{KerberosLogin, Login};

use crate::machine::ACCOUNT;

/// The account of drivers and containers, and the name of its principal.
const USER: &str = "nobody";
const PROTECTION: (&str, &str) = ("hadoop.rpc.protection", "privacy");
const MANAGER_PRINCIPAL: &str = "yarn.resourcemanager.principal";

pub struct Security {
    pub realm: Realm,
    pub tls: Tls,
}

impl Security {
    pub fn start() -> Self {
        let realm = Realm::at_head_of_subnet();
        realm.add(USER);
        give(&realm.keytab("nm"), ACCOUNT);
        gssapi::use_configuration(&realm.configuration());
        Self { realm, tls: Tls::with(Certificate::Node) }
    }

    /// The subnet's addresses have no names, so no principal can be derived from one.
    pub fn apply_to(&self, plan: hadoop::Plan) -> hadoop::Plan {
        let plan = plan.secured_by(&self.realm).set(PROTECTION.0, PROTECTION.1);
        let plan =
            plan.set("hadoop.proxyuser.yarn.hosts", "*").set("hadoop.proxyuser.yarn.users", USER);
        plan.set(MANAGER_PRINCIPAL, self.realm.principal("rm"))
    }

    /// A ResourceManager gives an unmanaged master its token only if the caller's full name is the
    /// owner's short one. Under Kerberos that is true only of a user for whom a proxy acts.
    pub fn environment_of_driver(&self) -> Vec<(&'static str, String)> {
        let mut environment = self.realm.environment_of("yarn");
        environment.push(("HADOOP_PROXY_USER", USER.into()));
        let tickets = environment.iter().filter_map(|(_, value)| value.strip_prefix("FILE:"));
        tickets.for_each(|ticket| give(ticket.as_ref(), USER));
        environment
    }

    pub fn spark_settings(&self) -> Vec<String> {
        let tls =
            self.tls.for_clients().into_iter().map(|(key, value)| format!("spark.{key}={value}"));
        tls.chain(["spark.security.credentials.hive.enabled=false".into()]).collect()
    }

    /// For this process's own calls to the ResourceManager.
    pub fn login(&self) -> Login {
        let settings = Settings::default().with(PROTECTION.0, PROTECTION.1);
        let settings = settings.with(MANAGER_PRINCIPAL, self.realm.principal("rm"));
        let keytab =
            Keytab { principal: self.realm.principal(USER), path: self.realm.keytab(USER) };
        let login =
            KerberosLogin::from_settings(&settings, gssapi::Login::Keytab(keytab), USER.into());
        Login::Kerberos(Arc::new(login.unwrap()))
    }
}

fn give(file: &Path, account: &str) {
    chown(file, Some(User::by_name(account).unwrap().unwrap().uid), None).unwrap();
}
