//! The options that choose processes and threads.

use clap::Args;
use model::Filter;

use super::values::{id, label, text};

#[derive(Args)]
#[command(next_help_heading = "Filter (repeat an option for several values)")]
pub struct FilterArguments {
    /// A process id; with --container or --pod, the one seen inside
    #[arg(long, value_delimiter = ',', value_parser = id)]
    pid: Vec<u32>,
    /// A thread id; with --container or --pod, the one seen inside
    #[arg(long, value_delimiter = ',', value_parser = id)]
    tid: Vec<u32>,
    /// A process's whole name; * stands for any text
    #[arg(long, value_parser = text)]
    name: Vec<String>,
    /// A container's name, or the start of its id
    #[arg(long, value_parser = text)]
    container: Vec<String>,
    /// A pod's name, NAMESPACE/NAME, or the start of its id
    #[arg(long, value_parser = text)]
    pod: Vec<String>,
    /// A host's name; * stands for any text
    #[arg(long, value_parser = text)]
    host: Vec<String>,
    /// A label, such as workload=checkout, image=shop:1.2, unit=nginx.service or app=Shop.dll
    #[arg(long = "where", value_name = "LABEL=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

impl FilterArguments {
    pub fn get(&self) -> Filter {
        let hosts = self.host.iter().map(|name| (model::label::HOST.into(), name.clone()));
        Filter {
            pids: self.pid.clone(),
            tids: self.tid.clone(),
            names: self.name.clone(),
            containers: self.container.clone(),
            pods: self.pod.clone(),
            labels: hosts.chain(self.labels.clone()).collect(),
            known_names: vec![],
        }
    }
}
