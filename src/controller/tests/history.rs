//! History and the job controller, through crashes, failovers and failed writes.

use super::*;
use crate::api::history::Page;
use crate::controller::role::{CurrentRole, Role};
use crate::history::tests::{START, TestJob, cpu_seconds};
use crate::history::{DAY, Filter, GroupBy, History, HistoryInput, Observation, Outcome, Period, Second, second_of};
use crate::model::NamespacedName;

const NAMESPACES: [&str; 3] = ["blue", "green", "doomed"];

/// Plural, namespace and name.
type Key = (String, String, String);

/// An API server with finalizers, conflicts and namespaces that end, and the berth processes that use it.
struct World {
    client: kube::Client,
    server: FakeApiServer,
    objects: BTreeMap<Key, Value>,
    random: fastrand::Rng,
    /// How many of a hundred writes of pages fail, half of them after they have taken effect.
    failures: u32,
    terminating: Option<&'static str>,
    page_writes: usize,
    leader: Option<JoinSet<()>>,
    standby: Option<(JoinSet<()>, CurrentRole)>,
}

fn second() -> Second {
    second_of(now())
}

fn is_page_write(request: &FakeRequest) -> bool {
    request.method != "GET" && request.path.contains("historypages")
}

impl World {
    /// It begins a tenth of a second after `at`, so that each whole second of the test falls into one of the clock's.
    fn new(seed: u64, at: Second) -> Self {
        set_clock(crate::history::timestamp_of(at) + SECOND / 10);
        let (client, server) = FakeApiServer::new();
        for namespace in NAMESPACES {
            let local = json!({"metadata": {"namespace": namespace}, "spec": {"clusterQueue": "main"}});
            server.apply("localqueues", object("local", local));
        }
        let (objects, random) = (BTreeMap::new(), fastrand::Rng::with_seed(seed));
        Self {
            client,
            server,
            objects,
            random,
            failures: 0,
            terminating: None,
            page_writes: 0,
            leader: None,
            standby: None,
        }
    }

    fn start_standby(&mut self) {
        let mut manager = Manager::standing_by(self.client.clone(), Arc::default());
        crate::controller::history::start(&mut manager);
        crate::controller::job::start(&mut manager);
        let role = manager.role.clone();
        self.standby = Some((manager.run(), role));
    }

    fn start_leader(&mut self) {
        if self.standby.is_none() {
            self.start_standby();
        }
        let (tasks, role) = self.standby.take().unwrap();
        role.advance_to(Role::Leader);
        self.leader = Some(tasks);
    }

    fn put(&mut self, key: Key, object: Value) -> Value {
        let metadata = &object["metadata"];
        if metadata["deletionTimestamp"].is_string() && metadata["finalizers"][0].is_null() {
            self.remove(&key);
            return object;
        }
        let stored = self.server.apply(&key.0, object);
        self.objects.insert(key, stored.clone());
        stored
    }

    fn remove(&mut self, key: &Key) {
        self.objects.remove(key).into_iter().for_each(|object| self.server.delete(&key.0, object));
    }

    fn add(&mut self, job: &TestJob) -> Key {
        let id = crate::model::ObjectId::of(&job.0.metadata);
        let key = ("workloads".into(), id.namespace.to_string(), id.name.to_string());
        self.put(key.clone(), json!(job.0));
        key
    }

    fn edit(&mut self, key: &Key, edit: impl FnOnce(&mut TestJob) -> &mut TestJob) {
        let mut job = TestJob(serde_json::from_value(self.objects[key].clone()).unwrap());
        self.add(edit(&mut job));
    }

    fn has_finalizer(&self, key: &Key) -> bool {
        self.objects.get(key).is_some_and(|object| object["metadata"]["finalizers"][0].is_string())
    }

    fn serve(&mut self, request: FakeRequest) {
        let dice = if is_page_write(&request) { self.random.u32(0..200) } else { u32::MAX };
        self.page_writes += usize::from(is_page_write(&request));
        if dice >= self.failures {
            let (code, body) = self.carry_out(&request);
            if dice >= 2 * self.failures {
                request.respond_with(code, body);
            }
        }
    }

    fn carry_out(&mut self, request: &FakeRequest) -> (u16, Value) {
        let failure = |code| (code, crate::k8s::fake_api_server::status(code, "refused"));
        let segments: Vec<_> = request.path.split('/').skip(4).collect();
        let (namespace, rest) =
            if segments[0] == "namespaces" { (segments[1], &segments[2..]) } else { ("", &segments[..]) };
        let name = rest.get(1).copied().or(request.body["metadata"]["name"].as_str()).unwrap();
        let key = (rest[0].to_owned(), namespace.to_owned(), name.to_owned());
        let version = &request.body["metadata"]["resourceVersion"];
        match (request.method.as_str(), self.objects.get(&key).cloned()) {
            ("POST", _) if self.terminating == Some(namespace) => {
                (403, with(failure(403).1, json!({"details": {"causes": [{"reason": "NamespaceTerminating"}]}})))
            }
            ("POST", None) => (201, self.put(key, request.body.clone())),
            (_, None) => failure(404),
            ("GET", Some(stored)) => (200, stored),
            ("DELETE", Some(stored)) => {
                self.remove(&key);
                (200, stored)
            }
            (_, Some(stored)) if *version != stored["metadata"]["resourceVersion"] => failure(409),
            ("PUT", _) => (200, self.put(key, request.body.clone())),
            (_, Some(stored)) => (200, self.put(key, with(stored, request.body.clone()))),
        }
    }

    /// With `crash_at`, the leader is killed as it makes that many requests, and the last may still take effect.
    async fn pass(&mut self, time: Duration, mut crash_at: Option<u32>) {
        let deadline = Instant::now() + time;
        while let Some(request) = self.server.request_within(deadline - Instant::now()).await {
            if crash_at == Some(0) {
                self.leader = None;
            }
            crash_at = crash_at.and_then(|left| left.checked_sub(1));
            if self.leader.is_some() || request.method == "GET" || self.random.bool() {
                self.serve(request);
            }
        }
        assert!(self.leader.as_mut().is_none_or(|tasks| tasks.try_join_next().is_none()), "a task has stopped");
    }

    /// What `berth history` and `berth usage` would read.
    fn history(&self, tenant: Option<&str>) -> History {
        let visible = || self.objects.iter().filter(|((_, namespace, _), _)| tenant.is_none_or(|own| own == namespace));
        let pages: Vec<_> = visible().filter_map(|(_, object)| Page::parse(&object.to_string())).collect();
        let workloads = visible().filter(|((plural, ..), _)| plural == "workloads");
        let workloads = workloads.filter_map(|(_, it)| Observation::of(&serde_json::from_value(it.clone()).unwrap()));
        let listed = pages.iter().map(|page| page.info.clone()).collect();
        let local = |namespace: &str| NamespacedName { namespace: namespace.into(), name: "local".into() };
        let local_queues = NAMESPACES.map(|namespace| (local(namespace), "main".into())).into();
        let input =
            HistoryInput { listed, pages, workloads: Some(workloads.collect()), local_queues, ..Default::default() };
        History::new(input, now())
    }

    fn stored_jobs(&self) -> Vec<String> {
        let pages = self.objects.values().filter_map(|object| Page::parse(&object.to_string()));
        let mut names: Vec<_> =
            pages.flat_map(|page| crate::history::jobs_of(&page).unwrap()).map(|job| job.name.to_string()).collect();
        names.sort();
        names
    }
}

/// What the test knows of a job, counted second by second.
struct Truth {
    key: Key,
    user: &'static str,
    pods: u32,
    /// The seconds of its present run.
    running: Option<u32>,
    seconds_by_day: [u32; 2],
    lost: u32,
    evictions: u32,
    outcome: Option<Outcome>,
}

impl Truth {
    fn cpu_seconds(&self) -> u32 {
        self.pods * self.seconds_by_day.iter().sum::<u32>()
    }

    /// Only a deletion can happen while no berth leads. The jobs of `steady` are never preempted.
    fn step(&mut self, world: &mut World) {
        let (at, dice, is_up) = (second(), world.random.u32(0..100), world.leader.is_some());
        let is_doomed = world.terminating == Some(self.key.1.as_str());
        let can_be_deleted =
            world.objects.get(&self.key).is_some_and(|job| job["metadata"]["deletionTimestamp"].is_null());
        match (self.outcome, self.running) {
            (Some(_), _) if (dice < 20 || is_doomed) && can_be_deleted => {
                world.edit(&self.key, |job| job.delete(at));
            }
            (Some(_), _) => {}
            _ if dice < 1 || is_doomed => {
                world.edit(&self.key, |job| job.delete(at));
                (self.outcome, self.running) = (Some(Outcome::Deleted), None);
            }
            (_, None) if is_up && dice < 30 => {
                world.edit(&self.key, |job| job.admit(["spot", "plain"][dice as usize % 2], at));
                self.running = Some(0);
            }
            (_, Some(_)) if is_up && dice < 3 => {
                world.edit(&self.key, |job| job.finish("Succeeded", at));
                (self.outcome, self.running) = (Some(Outcome::Succeeded), None);
            }
            (_, Some(seconds)) if is_up && dice < 10 && self.user != "steady" => {
                world.edit(&self.key, |job| job.evict("Preempted", at));
                (self.lost, self.evictions, self.running) = (self.lost + seconds * self.pods, self.evictions + 1, None);
            }
            _ => {}
        }
        if let Some(seconds) = &mut self.running {
            *seconds += 1;
            self.seconds_by_day[usize::from(at >= START + DAY)] += 1;
        }
    }
}

fn assert_usage(world: &World, jobs: &[Truth], seed: u64) {
    for tenant in [None, Some("blue")] {
        let mut expected = BTreeMap::<String, [u32; 3]>::new();
        for job in jobs.iter().filter(|job| job.cpu_seconds() > 0 && tenant.is_none_or(|own| own == job.key.1)) {
            let sums = expected.entry(format!("{}/{}/main", job.key.1, job.user)).or_default();
            (sums[0], sums[2]) = (sums[0] + job.cpu_seconds(), sums[2] + job.lost);
        }
        let by = [GroupBy::Namespace, GroupBy::User, GroupBy::Queue];
        let report = world.history(tenant).usage(&by, &Filter::default(), Period::ALL);
        let expected: Vec<_> = expected.iter().map(|(key, sums)| (key.as_str(), *sums)).collect();
        assert_eq!(cpu_seconds(&report), expected, "seed {seed}, as {tenant:?}");
    }
}

async fn crash_at_random(seed: u64) -> [usize; 2] {
    let (mut world, mut jobs, mut crashes) = (World::new(seed, START + DAY - 100), Vec::<Truth>::new(), 0);
    world.start_leader();
    world.pass(SECOND, None).await;
    world.failures = 10;
    for tick in 0..200 {
        if tick == 150 {
            world.terminating = Some("doomed");
            let pages = world.objects.keys().filter(|key| key.0 == "historypages" && key.1 == "doomed");
            pages.cloned().collect::<Vec<_>>().iter().for_each(|key| world.remove(key));
        }
        let (namespace, user) = (NAMESPACES[world.random.usize(0..3)], ["steady", "ada"][world.random.usize(0..2)]);
        if world.leader.is_some() && world.random.u32(0..3) == 0 && world.terminating != Some(namespace) {
            let pods = world.random.u32(1..5);
            let key = world.add(&TestJob::new(namespace, &format!("j{tick:03}"), user, pods, second()));
            jobs.push(Truth {
                key,
                user,
                pods,
                running: None,
                seconds_by_day: [0; 2],
                lost: 0,
                evictions: 0,
                outcome: None,
            });
        }
        jobs.iter_mut().for_each(|job| job.step(&mut world));
        let (was_up, dice) = (world.leader.is_some(), world.random.u32(0..100));
        let crash_at = (dice < 15).then(|| world.random.u32(0..4));
        world.pass(SECOND, crash_at).await;
        crashes += usize::from(was_up && world.leader.is_none());
        match dice {
            _ if world.leader.is_none() && dice >= 80 => world.start_leader(),
            20..23 if world.standby.is_none() => world.start_standby(),
            _ => {}
        }
        if tick % 50 == 49 {
            assert_usage(&world, &jobs, seed);
        }
    }
    if world.leader.is_none() {
        world.start_leader();
    }
    for job in jobs.iter_mut().filter(|job| job.outcome.is_none()) {
        world.edit(&job.key, |job| job.delete(second()));
        job.outcome = Some(Outcome::Deleted);
    }
    world.pass(20 * SECOND, None).await;
    assert!(!jobs.iter().any(|job| world.has_finalizer(&job.key)), "seed {seed}");

    // From here on, only the pages tell.
    jobs.iter().for_each(|job| world.remove(&job.key));
    assert_usage(&world, &jobs, seed);
    let history = world.history(None);
    let steady =
        history.usage(&[GroupBy::Day], &Filter { user: Some("steady".into()), ..Filter::default() }, Period::ALL);
    let on_day = |day: usize| {
        jobs.iter().filter(|it| it.user == "steady").map(|it| it.pods * it.seconds_by_day[day]).sum::<u32>()
    };
    let days = [("2030-01-01", [on_day(0), 0, 0]), ("2030-01-02", [on_day(1), 0, 0])];
    assert_eq!(cpu_seconds(&steady), Vec::from_iter(days.into_iter().filter(|(_, sums)| sums[0] > 0)), "seed {seed}");
    let kept: Vec<_> = jobs.iter().filter(|job| job.key.1 != "doomed").collect();
    assert_eq!(world.stored_jobs(), Vec::from_iter(kept.iter().map(|job| job.key.2.clone())), "seed {seed}");
    for (row, job) in history.jobs(&Filter::default(), Period::ALL).jobs.iter().zip(kept) {
        let used = row.resource_seconds.get("cpu").copied().unwrap_or(0.0);
        let expected = (job.outcome, job.evictions, f64::from(job.cpu_seconds()));
        assert_eq!((Some(row.outcome), row.evictions, used), expected, "seed {seed}: {row:#?}");
    }
    [crashes, jobs.iter().filter(|job| job.evictions > 1).count()]
}

/// `BERTH_SEEDS=500` runs it for longer.
#[tokio::test(start_paused = true)]
async fn every_job_and_every_second_counts_once_whenever_berth_crashes() {
    let (mut crashes, mut often_evicted) = (0, 0);
    for seed in 0..std::env::var("BERTH_SEEDS").map_or(2, |seeds| seeds.parse().unwrap()) {
        let counts = crash_at_random(seed).await;
        (crashes, often_evicted) = (crashes + counts[0], often_evicted + counts[1]);
    }
    println!("{crashes} crashes; {often_evicted} jobs were evicted more than once");
    assert!(crashes >= 4 && often_evicted >= 4);
}

async fn world_with_running_job() -> (World, Key) {
    let mut world = World::new(0, START);
    world.start_leader();
    let key = world.add(TestJob::new("blue", "a", "ada", 1, START).admit("plain", START));
    world.pass(10 * SECOND, None).await;
    (world, key)
}

#[tokio::test(start_paused = true)]
async fn a_deleted_job_is_stored_and_gone_within_a_second() {
    let (mut world, key) = world_with_running_job().await;
    world.edit(&key, |job| job.delete(second()));
    world.pass(SECOND / 2, None).await;
    assert_eq!((world.stored_jobs(), world.objects.contains_key(&key)), (vec!["a".into()], false));
}

#[tokio::test(start_paused = true)]
async fn nothing_waits_for_a_history_that_is_refused_and_the_record_follows_once_it_is_not() {
    for code in [403, 404, 422] {
        let (mut world, key) = world_with_running_job().await;
        world.edit(&key, |job| job.delete(second()));
        let deadline = Instant::now() + SECOND;
        while let Some(request) = world.server.request_within(deadline - Instant::now()).await {
            if request.path.contains("historypages") { request.fail(code, "no") } else { world.serve(request) }
        }
        assert_eq!((world.stored_jobs().len(), world.objects.contains_key(&key)), (0, false), "{code}");
        if code != 404 {
            world.pass(15 * SECOND, None).await;
            assert_eq!(world.stored_jobs(), ["a"], "{code}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_history_that_hangs_holds_quota_for_five_seconds_and_a_finalizer_for_thirty() {
    let (mut world, running) = world_with_running_job().await;
    let finished =
        world.add(TestJob::new("blue", "b", "ada", 1, START).admit("plain", START).finish("Failed", second()));
    world.edit(&running, |job| job.delete(second()));
    let (began, mut released) = (Instant::now(), Vec::new());
    while world.has_finalizer(&finished) {
        let request = world.server.next_request().await;
        if request.method == "PATCH" {
            released.push(began.elapsed().as_secs());
        }
        if is_page_write(&request) { request.hang() } else { world.serve(request) }
    }
    assert_eq!(released, [5, 30]);
    world.pass(MINUTE, None).await;
    assert_eq!(world.stored_jobs(), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_outlives_its_job_counts_after_a_minute_and_through_a_restart() {
    let (mut world, key) = world_with_running_job().await;
    let [stays, stops] = ["stays", "stops"].map(|name| {
        let charge = json!({"pod": name, "clusterQueue": "main", "workload": "a", "flavors": {"cpu": "plain"}});
        let metadata = json!({"namespace": "blue", "annotations": {"berth.dev/charged-to": charge.to_string()}});
        let pod = object(name, with(template(), json!({"metadata": metadata, "spec": {"nodeName": "n1"}})));
        world.server.apply("pods", pod)
    });
    world.pass(SECOND, None).await;
    world.edit(&key, |job| job.delete(second()));
    world.pass(30 * SECOND, None).await;
    world.server.delete("pods", stops);
    world.pass(MINUTE, None).await;
    world.leader = None;
    world.pass(10 * SECOND, None).await;
    world.start_leader();
    world.pass(10 * SECOND, None).await;
    let running = world.history(None).jobs(&Filter::default(), Period::ALL).jobs;
    world.server.delete("pods", stays);
    world.pass(10 * SECOND, None).await;
    assert_eq!(world.stored_jobs(), ["a", "stays"]);
    // It ran for 110 s without its job. A check every 5 s finds that the first 60 have passed.
    let pod = &running[1];
    assert!(pod.leftover && pod.outcome == Outcome::Running && (45..=50).contains(&pod.run_seconds), "{pod:?}");
    let usage = world.history(None).usage(&[GroupBy::User], &Filter::default(), Period::ALL);
    assert_eq!(cpu_seconds(&usage), [("ada", [11 + pod.run_seconds, 0, 0])]);
}

#[tokio::test(start_paused = true)]
async fn many_jobs_share_a_write_and_an_idle_cluster_has_none() {
    let mut world = World::new(0, START);
    world.start_leader();
    for number in 0..200 {
        let mut job = TestJob::new("blue", &format!("j{number}"), "ada", 1, second());
        world.add(job.admit("plain", second()).finish("Succeeded", second()));
        world.pass(SECOND / 10, None).await;
    }
    world.pass(10 * SECOND, None).await;
    assert_eq!(world.stored_jobs().len(), 200);
    assert!(world.page_writes <= 30, "{} writes", world.page_writes);
    world.page_writes = 0;
    world.pass(2 * MINUTE, None).await;
    assert_eq!(world.page_writes, 0);
}
