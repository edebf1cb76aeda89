//! Random orders of two schedulers, the watches, the agent and restarts of berth. The model plays the kubelet, so this
//! tests timing, not the model.

use std::collections::VecDeque;

use fastrand::Rng;

use super::*;
use crate::api::anchor::requested_numa_node;
use crate::kubelet::{AdmitResult, Kubelet};

const NUMA_OF_GPU: [u32; 6] = [0, 0, 0, 1, 1, 1];

#[derive(Clone, Debug, PartialEq)]
enum Stage {
    New,
    /// Until berth activates it.
    Unschedulable,
    Picked(usize),
    Allocated,
    Allowed,
    Bound,
    Running,
    Gone,
}

struct Pod {
    object: Value,
    claim: Value,
    gpu: Option<usize>,
    stage: Stage,
    /// Which of the two schedulers has it. Only the first asks berth.
    scheduler: usize,
}

struct World {
    fixture: PlacementFixture,
    rng: Rng,
    steers: bool,
    pods: Vec<Pod>,
    version: u64,
    claim_watch: VecDeque<Value>,
    pod_watch: VecDeque<(Value, bool)>,
    reports: VecDeque<Value>,
    held: BTreeMap<Uid, Value>,
    /// On the Node, and as the agent has followed it.
    anchor: [Name; 2],
    aligned: usize,
    corrected: usize,
    refused: usize,
}

fn fixture() -> PlacementFixture {
    PlacementFixture::new(&["a"]).with_gpus("a", gpus(&NUMA_OF_GPU))
}

impl World {
    fn create(&mut self) {
        let (name, cpus) = (format!("p{}", self.pods.len()), self.rng.u32(0..5));
        let object = match (claiming(&name, cpus), cpus) {
            (ordinary, 0) => ordinary,
            (pod, _) if self.steers => anchored(single(pod)),
            (pod, _) => single(pod),
        };
        self.pod_watch.push_back((object.clone(), true));
        let scheduler = usize::from(self.rng.u32(0..3) == 0);
        self.pods.push(Pod { object, claim: claim(&name, 1, 0), gpu: None, stage: Stage::New, scheduler });
        self.store(self.pods.len() - 1, None, false);
    }

    fn store(&mut self, index: usize, gpu: Option<usize>, is_reserved: bool) {
        self.version += 1;
        let pod = &mut self.pods[index];
        let mut stored = claim(&format!("p{index}"), 1, self.version);
        if let Some(gpu) = gpu {
            stored = allocated(&stored, "a", &[format!("gpu-{gpu}")]);
        }
        (pod.claim, pod.gpu) = (if is_reserved { stored } else { unreserved(&stored, self.version) }, gpu);
        self.claim_watch.push_back(pod.claim.clone());
    }

    fn report(&self) -> Value {
        let anchor = tokens_on(requested_numa_node(&self.anchor[1]), &self.anchor[1]);
        with(with(small_report("a"), json!({"pods": self.held})), if self.steers { anchor } else { json!({}) })
    }

    /// The NUMA node and the holdings that the kubelet would give the pod with the anchor there.
    fn admit(&self, pod: &Value, anchor: Option<u32>) -> Option<(u32, Value)> {
        let kubelet = Kubelet::from_report(&view(&self.report())).unwrap();
        let kubelet = anchor.map_or(kubelet.clone(), |id| kubelet.anchored(id));
        let AdmitResult::Admit(allocation) = kubelet.predict(&parse(pod).facts.shape) else { return None };
        let containers: BTreeMap<_, _> = allocation.holdings().collect();
        Some((allocation.numa_nodes().iter().next()?, json!({"state": "Admitted", "containers": containers})))
    }

    /// A scheduler knows the stored claims and its own picks.
    fn free_gpus(&self, scheduler: usize) -> impl Iterator<Item = usize> {
        let has = move |pod: &Pod, gpu| {
            pod.gpu == Some(gpu) || (pod.scheduler == scheduler && pod.stage == Stage::Picked(gpu))
        };
        (0..NUMA_OF_GPU.len()).filter(move |gpu| !self.pods.iter().any(|pod| has(pod, *gpu)))
    }

    fn step(&mut self, churn: bool) -> Option<()> {
        match self.rng.u32(0..16) {
            0..=2 => drop(self.fixture.show_claim(&self.claim_watch.pop_front()?)),
            3 | 4 => match self.pod_watch.pop_front()? {
                (pod, true) => drop(self.fixture.set_pod(&pod)),
                (pod, false) => self.fixture.core.remove_pod(parse(&pod).uid()),
            },
            5 => {
                self.fixture.reports.insert("a".into(), self.reports.pop_front()?);
                self.fixture.report("a", json!({}));
            }
            6 if self.anchor[0] != self.anchor[1] => {
                self.anchor[1] = self.anchor[0].clone();
                self.reports.push_back(self.report());
            }
            7 => self.poll(),
            8 if churn && self.rng.u32(0..25) == 0 => self.restart(),
            _ => {
                let live: Vec<_> =
                    (0..self.pods.len()).filter(|index| self.pods[*index].stage != Stage::Gone).collect();
                let index = self.rng.choice(live)?;
                self.pods[index].stage = self.advance(index, churn)?;
            }
        }
        Some(())
    }

    fn advance(&mut self, index: usize, churn: bool) -> Option<Stage> {
        let Pod { object: pod, gpu, scheduler, .. } = &self.pods[index];
        let (pod, gpu, scheduler) = (pod.clone(), *gpu, *scheduler);
        Some(match self.pods[index].stage {
            Stage::New => {
                let pick = gpu.or_else(|| self.free_gpus(scheduler).next())?;
                // In the end the other scheduler's pods ask too, so that every pod comes to rest.
                let asks = scheduler == 0 || !churn;
                if asks && self.fixture.filter(&pod, &["a"]) != ["ok"] {
                    Stage::Unschedulable
                } else {
                    Stage::Picked(pick)
                }
            }
            Stage::Picked(pick) => self.allocate(index, pick, churn),
            Stage::Allocated => self.bind(index)?,
            Stage::Allowed => {
                self.pod_watch.push_back((on("a", &pod), true));
                Stage::Bound
            }
            Stage::Bound => self.start(index),
            // Without the anchor, the promise leaves out a pod that ends just before an admission.
            Stage::Running if churn && self.rng.u32(0..6) == 0 && (self.steers || !self.has_pod_in_flight()) => {
                self.held.remove(parse(&pod).uid());
                self.reports.push_back(self.report());
                self.pod_watch.push_back((pod.clone(), false));
                if !self.steers {
                    self.pod_watch.retain(|(other, exists)| !exists || other["metadata"] != pod["metadata"]);
                    self.fixture.core.remove_pod(parse(&pod).uid());
                }
                self.store(index, None, false);
                Stage::Gone
            }
            _ => return None,
        })
    }

    fn has_pod_in_flight(&self) -> bool {
        !self.reports.is_empty() || self.pods.iter().any(|pod| matches!(pod.stage, Stage::Allowed | Stage::Bound))
    }

    fn allocate(&mut self, index: usize, pick: usize, churn: bool) -> Stage {
        let stored = match self.pods[index].gpu {
            Some(kept) => kept,
            // The webhook fails open.
            None if churn && self.rng.u32(0..6) == 0 => pick,
            None => {
                let sent = allocated(&self.pods[index].claim, "a", &[format!("gpu-{pick}")]);
                let Ok(devices) = self.fixture.allocate(&sent) else { return Stage::New };
                devices[0].trim_start_matches("gpu-").parse().unwrap()
            }
        };
        self.corrected += usize::from(stored != pick);
        self.store(index, Some(stored), true);
        Stage::Allocated
    }

    /// As the controller does it, once the watch has shown the pod and its claim.
    fn bind(&mut self, index: usize) -> Option<Stage> {
        let request = binding(&self.pods[index].object, "a");
        let current = |claim: &Value| Arc::new(ClaimInfo::of(&view(claim)));
        let (own, core) = ([current(&self.pods[index].claim)], &mut self.fixture.core);
        let are_aligned = core.claims_of_binding(&request).filter(|_| core.has_seen_claim(&own[0]))?.are_aligned;
        let others = core.overlap("a", &own, &[]).map(|(_, others)| others).unwrap_or_default();
        let read = |cached: Arc<ClaimInfo>| {
            let stored = current(&self.pods[cached.id.name[1..].parse::<usize>().unwrap()].claim);
            (cached, Some(stored))
        };
        let read: Vec<_> = others.into_iter().map(read).collect();
        if are_aligned || core.overlap("a", &own, &read).is_none() {
            match core.decide_binding(&request, self.fixture.now) {
                BindDecision::Allow(_) => return Some(Stage::Allowed),
                BindDecision::Hold(_) if self.rng.u32(0..20) > 0 => return None,
                _ => core.cancel_hold(&request),
            }
        }
        core.note_refused_binding(&request, self.fixture.now);
        self.refused += 1;
        let condition =
            json!({"type": "PodScheduled", "status": "False", "message": "\"gate.berth.dev\" denied the request"});
        json_patch::merge(&mut self.pods[index].object, &json!({"status": {"conditions": [condition]}}));
        self.pod_watch.push_back((self.pods[index].object.clone(), true));
        self.store(index, self.pods[index].gpu, false);
        Some(Stage::New)
    }

    fn start(&mut self, index: usize) -> Stage {
        let Pod { object, gpu, .. } = &self.pods[index];
        let gpu = gpu.expect("a bound pod has lost its allocation");
        let runs_on_it = |other: &Pod| other.stage == Stage::Running && other.gpu == Some(gpu);
        assert!(!self.pods.iter().any(runs_on_it), "gpu-{gpu} goes to p{index} too");
        if parse(object).pinnable {
            let anchor = requested_numa_node(&self.anchor[1]);
            let (numa_node, holdings) = self.admit(object, anchor).expect("the kubelet rejects a pod");
            assert_eq!(numa_node, NUMA_OF_GPU[gpu], "p{index} is misaligned");
            self.held.insert(parse(object).id.uid, holdings);
            self.reports.push_back(self.report());
            self.aligned += 1;
        }
        Stage::Running
    }

    /// Time passes only while nothing is on its way, since all that lands before its deadline.
    fn poll(&mut self) {
        let is_moving = |pod: &Pod| matches!(pod.stage, Stage::Allocated | Stage::Allowed | Stage::Bound);
        let is_idle = self.claim_watch.is_empty() && !self.pods.iter().any(is_moving);
        self.fixture.now += Duration::from_millis(if is_idle { 1000 } else { 1 });
        for action in self.fixture.poll() {
            let index = action.object().name[1..].parse::<usize>().unwrap_or_default();
            match action {
                PlacementAction::Activate(_) if self.pods[index].stage == Stage::Unschedulable => {
                    self.pods[index].stage = Stage::New;
                }
                PlacementAction::ReleaseClaims(_, claims)
                    if self.pods[index].claim["metadata"]["resourceVersion"] == *claims[0].1 =>
                {
                    self.store(index, None, false);
                }
                PlacementAction::MoveAnchor(_, request) if self.fixture.core.wants_anchor("a", &request) => {
                    self.anchor[0] = request
                }
                _ => {}
            }
        }
    }

    /// The next leader lists everything, once the Bindings that the last one allowed have landed.
    fn restart(&mut self) {
        self.fixture = PlacementFixture { now: self.fixture.now + Duration::from_secs(1), ..fixture() };
        self.fixture.report("a", self.report());
        (self.claim_watch, self.pod_watch, self.reports) = Default::default();
        for pod in self.pods.iter_mut().filter(|pod| pod.stage != Stage::Gone) {
            pod.stage = match &pod.stage {
                Stage::Allowed => Stage::Bound,
                Stage::Unschedulable => Stage::New,
                other => other.clone(),
            };
            let is_bound = matches!(pod.stage, Stage::Bound | Stage::Running);
            self.fixture.set_pod(&if is_bound { on("a", &pod.object) } else { pod.object.clone() });
            self.fixture.show_claim(&pod.claim);
        }
    }

    fn has_place(&self, pod: &Value) -> bool {
        let anchors = if self.steers { vec![Some(0), Some(1)] } else { vec![None] };
        let mut numa_nodes = anchors.into_iter().filter_map(|anchor| Some(self.admit(pod, anchor)?.0));
        numa_nodes.any(|id| self.free_gpus(0).any(|gpu| NUMA_OF_GPU[gpu] == id))
    }
}

#[test]
fn no_order_of_events_gives_a_device_twice_misaligns_a_pod_or_leaves_a_claim_allocated() {
    let (mut aligned, mut corrected, mut refused) = (0, 0, 0);
    for seed in 0..10 {
        let (pods, version, claim_watch, pod_watch, reports, held, anchor) = Default::default();
        let (fixture, rng, steers) = (fixture(), Rng::with_seed(seed), seed % 2 == 1);
        let mut world = World {
            fixture,
            rng,
            steers,
            pods,
            version,
            claim_watch,
            pod_watch,
            reports,
            held,
            anchor,
            aligned: 0,
            corrected: 0,
            refused: 0,
        };
        world.fixture.report("a", world.report());
        println!("seed {seed}");
        for step in 0..4500 {
            if step < 1600 && step % 400 < 4 {
                world.create();
            }
            world.step(step < 2000);
        }
        for (index, pod) in world.pods.iter().enumerate() {
            let is_at_rest = match pod.stage {
                Stage::Running | Stage::Gone => true,
                Stage::New => pod.gpu.is_none() && world.free_gpus(0).next().is_none(),
                Stage::Unschedulable => pod.gpu.is_none() && !world.has_place(&pod.object),
                _ => false,
            };
            assert!(is_at_rest, "seed {seed} leaves p{index} {:?} with {:?}", pod.stage, pod.gpu);
        }
        (aligned, corrected, refused) = (aligned + world.aligned, corrected + world.corrected, refused + world.refused);
    }
    assert!(aligned > 40 && corrected > 4 && refused > 4, "too easy: {aligned}, {corrected} and {refused}");
}
