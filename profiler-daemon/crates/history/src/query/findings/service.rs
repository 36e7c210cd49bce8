//! Sorts a profile's stacks by service. A service goes by names, so it lasts across restarts.

use std::collections::BTreeMap;

use model::{Filter, Frame, Node, Process, ThreadState, label};

use super::signs::{Sign, Signs, StackSigns};
use crate::query::{
    compare::Compared,
    profile::{Entry, Profile},
    waiters::Classified,
};

/// A difference counts only if it is this many standard deviations. Chance gives that once in 30,000
/// tries, which leaves room for the hundreds of services and rules that are tried at once.
const DEVIATIONS: f64 = 4.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place<'a> {
    /// By name or else by id, with its namespace in Kubernetes.
    Container(&'a str, Option<&'a str>),
    Unit(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceKey<'a> {
    pub place: Option<Place<'a>>,
    name: &'a str,
    app: Option<&'a str>,
}

impl<'a> ServiceKey<'a> {
    pub fn of(process: &'a Process) -> Self {
        let container = process.label(label::CONTAINER_NAME).or(process.label(label::CONTAINER_ID));
        // A scope is new for each login or run.
        let unit = process.label(label::UNIT).filter(|unit| unit.ends_with(".service"));
        let place = container.map(|it| Place::Container(it, process.label(label::NAMESPACE)));
        let place = place.or(unit.map(Place::Unit));
        Self { place, name: &process.name, app: process.label(label::APP) }
    }

    /// The query's filter, narrowed to this service.
    pub fn narrow(self, outer: &Filter) -> Filter {
        let mut filter = Filter { names: vec![self.name.into()], ..outer.clone() };
        let mut set = |key: &str, value: Option<&str>| {
            if let Some(value) = value {
                filter.labels.retain(|(known, _)| known != key);
                filter.labels.push((key.into(), value.into()));
            }
        };
        set(label::APP, self.app);
        match self.place {
            Some(Place::Unit(unit)) => set(label::UNIT, Some(unit)),
            // With a container, a PID would become the one seen inside it.
            Some(Place::Container(..)) if !outer.pids.is_empty() || !outer.tids.is_empty() => {}
            Some(Place::Container(name, namespace)) => {
                set(label::NAMESPACE, namespace);
                filter.containers = vec![name.into()];
            }
            None => {}
        }
        filter
    }
}

/// Such as `dotnet (Shop.dll, PID 7) in container web`. It gives what all the processes have in common.
pub fn describe<'a>(processes: impl IntoIterator<Item = &'a Process>) -> String {
    let processes = Vec::from_iter(processes);
    let Some(first) = processes.first() else { return String::new() };
    let shared = |key| {
        first.label(key).filter(|&it| processes.iter().all(|other| other.label(key) == Some(it)))
    };
    let count = match processes.len() {
        1 => format!("PID {}", first.pid),
        count => format!("{count} processes"),
    };
    let app = first.label(label::APP).map_or(String::new(), |app| format!("{app}, "));
    let place = match ServiceKey::of(first).place {
        Some(Place::Container(id, _)) if first.label(label::CONTAINER_NAME).is_none() => {
            format!(" in container {id:.12}")
        }
        Some(Place::Container(name, _)) => format!(" in container {name}"),
        Some(Place::Unit(unit)) => format!(" in {unit}"),
        None => String::new(),
    };
    let pod = shared(label::POD_NAME).map_or(String::new(), |pod| format!(" of pod {pod}"));
    let host = shared(label::HOST).map_or(String::new(), |host| format!(" on {host}"));
    format!("{} ({app}{count}){place}{pod}{host}", first.name)
}

/// One of the profiles that stacks come from, with what has been worked out about its frames.
pub struct Side<'a> {
    profile: &'a Profile,
    frames: Vec<Classified<'a>>,
    signs: StackSigns,
}

/// The samples of one process that have one stack.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    side: &'a Side<'a>,
    entry: &'a Entry,
    /// In the profile's unit. That of a base is scaled to the window's length.
    pub amount: f64,
}

impl<'a> Stack<'a> {
    /// From the leaf on.
    pub fn frames(self) -> impl Iterator<Item = Classified<'a>> {
        Node::path(&self.side.profile.nodes, self.entry.node)
            .map(|it| self.side.frames[it as usize])
    }

    pub fn leaf(self) -> Option<&'a Frame> {
        self.frames().next().map(|it| it.frame)
    }

    pub fn signs(self) -> Signs {
        self.side.signs.of(self.entry.node)
    }

    pub fn has(self, sign: Sign) -> bool {
        self.signs().has(sign)
    }

    pub fn state(self) -> ThreadState {
        self.entry.state
    }

    pub fn process(self) -> &'a Process {
        &self.side.profile.processes[self.entry.process as usize].process
    }
}

/// The amount of the process that has most. Unlike their sum, it does not grow with healthy replicas.
pub fn most_of_one_process(stacks: &[Stack<'_>]) -> f64 {
    let mut sums = BTreeMap::<u64, f64>::new();
    stacks.iter().for_each(|it| *sums.entry(it.process().id).or_default() += it.amount);
    sums.into_values().fold(0.0, f64::max)
}

/// A sum of samples, with the variance that sampling gives it.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub amount: f64,
    variance: f64,
}

impl Estimate {
    pub fn of<'a>(stacks: impl IntoIterator<Item = Stack<'a>>) -> Self {
        stacks.into_iter().fold(Self::default(), |sum, stack| Self {
            amount: sum.amount + stack.amount,
            variance: sum.variance
                + stack.amount.powi(2) / stack.entry.weight.samples.max(1) as f64,
        })
    }

    /// Whether it is more than `other` by more than chance explains.
    pub fn exceeds(self, other: Self) -> bool {
        self.amount - other.amount > DEVIATIONS * (self.variance + other.variance).sqrt()
    }

    pub fn times(self, factor: f64) -> Self {
        Self { amount: factor * self.amount, variance: factor * factor * self.variance }
    }
}

#[derive(Default)]
pub struct Service<'a> {
    /// Those of the window. There is at least one.
    pub processes: Vec<&'a Process>,
    pub stacks: Vec<Stack<'a>>,
    pub base_stacks: Vec<Stack<'a>>,
}

impl<'a> Service<'a> {
    pub fn name(&self) -> String {
        describe(self.processes.iter().copied())
    }

    pub fn total(&self) -> Estimate {
        Estimate::of(self.stacks.iter().copied())
    }

    pub fn matching(&self, test: impl Fn(Stack<'a>) -> bool) -> Vec<Stack<'a>> {
        self.stacks.iter().copied().filter(|&stack| test(stack)).collect()
    }
}

pub struct Services<'a> {
    compared: Compared<'a>,
    sides: Vec<Side<'a>>,
}

impl<'a> Services<'a> {
    pub fn of(compared: Compared<'a>) -> Self {
        let side = |profile: &'a Profile| Side {
            profile,
            frames: profile.frames.iter().map(Classified::new).collect(),
            signs: StackSigns::new(profile),
        };
        Self { compared, sides: compared.profiles().into_iter().map(side).collect() }
    }

    pub fn without_base(profile: &'a Profile) -> Self {
        Self::of(Compared { profile, base: None })
    }

    pub fn profile(&self) -> &'a Profile {
        self.compared.profile
    }

    pub fn has_base(&self) -> bool {
        self.compared.base.is_some()
    }

    /// Those that ran in the window.
    pub fn all(&self) -> BTreeMap<ServiceKey<'_>, Service<'_>> {
        let mut services = BTreeMap::<_, Service<'_>>::new();
        for totals in &self.compared.profile.processes {
            let process = &totals.process;
            services.entry(ServiceKey::of(process)).or_default().processes.push(process);
        }
        for (index, (side, compared)) in self.sides.iter().zip(self.compared.sides()).enumerate() {
            let processes = side.profile.processes.iter();
            let keys = Vec::from_iter(processes.map(|it| ServiceKey::of(&it.process)));
            for entry in &side.profile.entries {
                let Some(service) = services.get_mut(&keys[entry.process as usize]) else {
                    continue;
                };
                let stack =
                    Stack { side, entry, amount: compared.weigh(entry.weight).width() as f64 };
                if index == 0 { &mut service.stacks } else { &mut service.base_stacks }.push(stack);
            }
        }
        services
    }
}
