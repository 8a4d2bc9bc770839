//! Applications that are one shell command, submitted with no JVM.

use std::fs;
use std::path::Path;

use creel_model::Resources;
use creel_wire::hadoop::Request;
use creel_wire::yarn::ApplicationIdProto;
use creel_wire::yarn_scheduler::ApplicationState;
use creel_wire::yarn_scheduler::client::{
    GetApplication, GetNewApplication, SubmissionContext, Submit,
};
use creel_yarn::rpc::{Client, Login};

use crate::scripted::Job;
use crate::{Scratch, interop, wait_for};

/// The command line of a script in `interop/tenants`, copied to where any account can read it.
pub fn script(name: &str, folder: &Scratch) -> String {
    let source = fs::read(interop(&format!("tenants/{name}"))).expect("read the script");
    format!("exec /usr/bin/python3 {}", folder.write(name, source).display())
}

/// A client of the ResourceManager that a settings folder names.
pub struct Tenants {
    address: String,
    login: Login,
}

impl Tenants {
    pub fn of(conf: &Path) -> Self {
        let site = fs::read_to_string(conf.join("yarn-site.xml")).expect("read the settings");
        let address = || {
            let after_name = site.rsplit_once(">yarn.resourcemanager.address<")?.1;
            Some(after_name.split_once("<value>")?.1.split_once('<')?.0)
        };
        let address = address().expect("the settings name the ResourceManager").to_owned();
        Self { address, login: Login::User("root".into()) }
    }

    pub fn logging_in(self, login: Login) -> Self {
        Self { login, ..self }
    }

    /// Runs `script` once, as an application's master.
    pub fn submit(&self, memory_mb: u64, script: &str) -> ApplicationIdProto {
        let id = self.call(&GetNewApplication {}).id;
        let context = SubmissionContext {
            id,
            master: Job::shell(script).context,
            master_size: Some(Resources::new(memory_mb, 1).into()),
            max_attempts: 1,
            ..SubmissionContext::default()
        };
        self.call(&Submit { context });
        id
    }

    /// What its owner is told. Such an application always fails, since its master never registers.
    pub fn diagnostics(&self, id: ApplicationIdProto) -> String {
        wait_for("the tenant ends", || {
            let report = self.call(&GetApplication { id }).report;
            (report.state == i32::from(ApplicationState::Failed)).then_some(report.diagnostics)
        })
    }

    fn call<R: Request>(&self, request: &R) -> R::Reply {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut client = Client::new(&self.address, self.login.clone());
        runtime.block_on(client.call(request)).expect("the ResourceManager answers")
    }
}
