//! Random orders of everything that can lag. The model plays the kubelet here, so this tests timing, not the model.

use std::collections::VecDeque;

use fastrand::Rng;

use super::*;
use crate::kubelet::{AdmitResult, Kubelet};

const NODES: [&str; 2] = ["a", "b"];

enum PodEvent {
    Pod(Value),
    Gone(Uid),
}

#[derive(Default)]
struct Machine {
    /// Bound, and not yet looked at by the kubelet, which may take them in any order.
    inbox: Vec<Value>,
    running: Vec<Value>,
    stopping: Vec<Value>,
    held: BTreeMap<Uid, Value>,
    /// Written by the agent, and not yet seen by placement.
    reports: VecDeque<Value>,
}

struct Cluster {
    fixture: PlacementFixture,
    rng: Rng,
    machines: [Machine; 2],
    pod_watch: VecDeque<PodEvent>,
    to_schedule: Vec<Value>,
    unschedulable: Vec<Value>,
    to_bind: Vec<(Value, usize)>,
    to_commit: Vec<(Value, usize)>,
    admitted: usize,
}

fn take<T>(rng: &mut Rng, items: &mut Vec<T>) -> Option<T> {
    (!items.is_empty()).then(|| items.swap_remove(rng.usize(..items.len())))
}

impl Machine {
    fn predict(&self, pod: &Value) -> AdmitResult {
        let report = with(small_report("any"), json!({"pods": self.held}));
        Kubelet::from_report(&serde_json::from_value(report).unwrap()).unwrap().predict(&parse(pod).facts.shape)
    }
}

impl Cluster {
    fn create(&mut self, name: &str) {
        let mut pod = pod(name, self.rng.u32(1..=7));
        if self.rng.bool() {
            pod = with(pod, json!({"spec": {"initContainers": [container("init", self.rng.u32(1..=2))]}}));
        }
        self.pod_watch.push_back(PodEvent::Pod(pod.clone()));
        self.to_schedule.push(pod);
    }

    fn step(&mut self, churn: bool) -> Option<()> {
        let index = self.rng.usize(..NODES.len());
        match self.rng.u32(0..10) {
            0 => self.schedule()?,
            1 => self.request_binding()?,
            2 => self.commit(churn)?,
            3 => self.admit(index)?,
            4 | 5 => match self.pod_watch.pop_front()? {
                PodEvent::Pod(pod) => drop(self.fixture.set_pod(&pod)),
                PodEvent::Gone(uid) => self.fixture.core.remove_pod(&uid),
            },
            6 => {
                let pods = self.machines[index].reports.pop_front()?;
                self.fixture.reports.insert(NODES[index].into(), small_report(NODES[index]));
                self.fixture.report(NODES[index], json!({"pods": pods}));
            }
            7 if churn && self.rng.u32(0..3) == 0 => self.delete(index)?,
            8 if self.rng.u32(0..4) == 0 => {
                let machine = &mut self.machines[index];
                let uid = parse(&take(&mut self.rng, &mut machine.stopping)?).id.uid;
                machine.held.remove(&uid);
                machine.reports.push_back(json!(machine.held));
                self.pod_watch.push_back(PodEvent::Gone(uid));
            }
            _ => self.poll(),
        }
        Some(())
    }

    /// Only between admissions: the promise does not cover a pod that is released before berth could know that it ends.
    fn delete(&mut self, index: usize) -> Option<()> {
        let machine = &mut self.machines[index];
        if self.to_commit.iter().any(|(_, node)| *node == index)
            || !machine.inbox.is_empty()
            || !self.pod_watch.is_empty()
        {
            return None;
        }
        let pod = take(&mut self.rng, &mut machine.running)?;
        machine
            .stopping
            .push(self.fixture.set_pod(&with(pod, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}))));
        Some(())
    }

    fn schedule(&mut self) -> Option<()> {
        let pod = take(&mut self.rng, &mut self.to_schedule)?;
        let verdicts = self.fixture.filter(&pod, &NODES);
        // Now and then a scheduler that never asks us picks the node.
        let blind = self.rng.u32(0..8) == 0;
        let mut passed: Vec<usize> = (0..NODES.len()).filter(|index| blind || verdicts[*index] == "ok").collect();
        match take(&mut self.rng, &mut passed) {
            Some(index) => self.to_bind.push((pod, index)),
            None => self.unschedulable.push(pod),
        }
        Some(())
    }

    fn request_binding(&mut self) -> Option<()> {
        let (pod, index) = take(&mut self.rng, &mut self.to_bind)?;
        let request = binding(&pod, NODES[index]);
        match self.fixture.core.decide_binding(&request, self.fixture.now) {
            BindDecision::Allow(_) => self.to_commit.push((pod, index)),
            BindDecision::Hold(_) if self.rng.u32(0..10) > 0 => self.to_bind.push((pod, index)),
            _ => {
                self.fixture.core.cancel_hold(&request);
                self.to_schedule.push(pod);
            }
        }
        Some(())
    }

    fn commit(&mut self, may_fail: bool) -> Option<()> {
        let (pod, index) = take(&mut self.rng, &mut self.to_commit)?;
        let again = self.fixture.decide(&BindRequest { dry_run: true, ..binding(&pod, NODES[index]) });
        assert_ne!(again, "hold InFlight", "the second call for {pod} waits for another pod");
        if may_fail && self.rng.u32(0..10) == 0 {
            self.to_schedule.push(pod);
        } else {
            self.pod_watch.push_back(PodEvent::Pod(on(NODES[index], &pod)));
            self.machines[index].inbox.push(on(NODES[index], &pod));
        }
        Some(())
    }

    fn admit(&mut self, index: usize) -> Option<()> {
        let machine = &mut self.machines[index];
        let pod = take(&mut self.rng, &mut machine.inbox)?;
        let AdmitResult::Admit(allocation) = machine.predict(&pod) else { panic!("rejected: {pod}") };
        let containers: BTreeMap<_, _> = allocation.holdings().collect();
        machine.held.insert(parse(&pod).id.uid, json!({"state": "Admitted", "containers": containers}));
        machine.reports.push_back(json!(machine.held));
        machine.running.push(pod);
        self.admitted += 1;
        Some(())
    }

    /// Time passes only while no allowed Binding is on its way, since those land before their deadline.
    fn poll(&mut self) {
        self.fixture.advance(u64::from(self.to_commit.is_empty()));
        for action in self.fixture.poll() {
            match action {
                PlacementAction::Activate(id) => {
                    self.to_schedule.extend(self.unschedulable.extract_if(.., |pod| parse(pod).id == id))
                }
                PlacementAction::Verify(id) => {
                    let binding = self.to_bind.iter().chain(&self.to_commit).map(|(pod, _)| pod);
                    if binding.chain(&self.to_schedule).chain(&self.unschedulable).any(|pod| parse(pod).id == id) {
                        self.fixture.core.found_unbound(&id.uid, self.fixture.now);
                    }
                }
                PlacementAction::Audited { finding, .. } => assert_eq!(finding, AuditResult::Confirmed),
                _ => {}
            }
        }
    }
}

#[test]
fn no_order_of_events_gets_a_pod_rejected_or_leaves_one_that_fits_waiting() {
    let (mut admitted, mut unschedulable) = (0, 0);
    for seed in 0..40 {
        let mut cluster = Cluster {
            fixture: PlacementFixture::new(&NODES),
            rng: Rng::with_seed(seed),
            machines: Default::default(),
            pod_watch: VecDeque::new(),
            to_schedule: Vec::new(),
            unschedulable: Vec::new(),
            to_bind: Vec::new(),
            to_commit: Vec::new(),
            admitted: 0,
        };
        for step in 0..4000 {
            if step < 1200 && step % 50 == 0 {
                cluster.create(&format!("p{step}"));
            }
            cluster.step(step < 1200);
        }
        assert!(cluster.to_schedule.is_empty() && cluster.to_bind.is_empty(), "seed {seed} does not settle");
        for (pod, machine) in
            cluster.unschedulable.iter().flat_map(|pod| cluster.machines.iter().map(move |node| (pod, node)))
        {
            assert!(!matches!(machine.predict(pod), AdmitResult::Admit(_)), "seed {seed} leaves {pod} waiting");
        }
        let core = &cluster.fixture.core;
        assert!(!core.cluster.pods.has_reservations() && core.cluster.nodes.expects_no_pod(), "seed {seed} leaks");
        assert_eq!(core.unschedulable.len(), cluster.unschedulable.len());
        admitted += cluster.admitted;
        unschedulable += cluster.unschedulable.len();
    }
    assert!(admitted > 400 && unschedulable > 40, "too easy: {admitted} admitted, {unschedulable} left waiting");
}
