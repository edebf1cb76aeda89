// What the server's `views` module sends.

type Query = Record<string, string>;
type Phase = "waiting" | "held" | "reserved" | "admitted" | "stopping" | "finished";
type Status = "notRunning" | "waiting" | "preempted" | "evicted" | "held" | "reserved" | "running" | "succeeded" | "failed" | "finished";

interface ViewResponse<Data> {
  ready: boolean;
  live: boolean;
  at: string | null;
  unseen: string[];
  outage: string | null;
  confirmedAt: string | null;
  namespace: string;
  forbiddenNamespace: string | null;
  data: Data;
}

interface Quota {
  flavor: string;
  resource: string;
  nominal: number | null;
  used: number;
  borrowed: number | null;
  lent: number | null;
  ceiling: number | null;
}

interface QueueRow {
  kind: "Cohort" | "ClusterQueue" | "LocalQueue";
  name: string;
  inactive: string | null;
  running: number;
  notRunning: number | null;
  waiting: number;
  quotas: Quota[];
  budget?: string[];
  children: QueueRow[];
}

interface Queues {
  tree: QueueRow[];
  phases: Partial<Record<Phase, number>>;
  statuses: Partial<Record<Status, number>> | null;
  nodes: number | null;
  nodeCounts: { all: number; cordoned: number; notReady: number; tainted: number } | null;
  unplaced: number | null;
}

interface JobRow {
  namespace: string;
  workload: string;
  job: string;
  phase: Phase;
  status: Status;
  localQueue: string;
  clusterQueue: string | null;
  place: number | null;
  start: { likely?: string; latest?: string };
  priority: number;
  created: string;
  needs: string;
  never: boolean;
  message: string;
}

interface Jobs {
  total: number;
  rows: JobRow[];
  pageSize: number;
  queue: QueueRow | null;
}

interface Fit {
  node: string;
  fits: boolean;
  nearness: number;
  never: boolean;
  text: string;
}

interface Suggestion {
  text: string;
  commands: string[];
  tried: boolean;
}

interface Suggestions {
  imminent: string | null;
  notes: string[];
  remedies: Suggestion[];
}

interface Explanation {
  namespace: string;
  job: string;
  workload: string | null;
  clusterQueue: string | null;
  state: "running" | "finished" | "unqueued" | "notNow" | "never";
  status: Status | null;
  reason: string | null;
  notes: string[];
  leavingQueues: string | null;
  message: string;
  place: { position: number; of: number | null; line: string } | null;
  startMessage: string | null;
  stages: { name: string; mark: "passed" | "waiting" | "blocked" | "open"; text: string; details: string[] }[];
  quotas: Quota[];
  nodes: Fit[];
  remedies: Suggestion[];
  history: { at: string; about: string; reason: string; message: string }[];
  pod: string | null;
}

interface ResourceRow {
  resource: string;
  allocatable: number;
  free: number;
  unpinned: number;
  stranded: boolean;
}

interface Tile {
  name: string;
  cells: [taken: number, stranded: boolean][];
  trouble?: string;
  taints?: string[];
  fit?: "fits" | "near" | "far" | "never";
}

interface Unit {
  numaNode: number | null;
  resource: string;
  id: string;
  holder: number | null;
  unusable: boolean;
}

interface Chosen {
  row: {
    name: string;
    zone: string;
    rack: string;
    trouble: string | null;
    cordoned: boolean;
    ready: boolean;
    taints: string[];
    totals: ResourceRow[];
    numaNodes: { id: number; room: ResourceRow[] }[];
  };
  holdings: {
    labels: Record<string, string>;
    policy: string;
    holders: { namespace: string; pod: string; workload: string | null; holds: string }[];
    units: Unit[];
  };
  fit: Fit | null;
}

interface Nodes {
  zones: [zone: string, racks: [rack: string, tiles: Tile[]][]][];
  count: number;
  resources: string[];
  resource: string;
  stranded: number;
  nearest: Fit[];
  chosen: Chosen | null;
}

interface PastFigures {
  hours: number;
  borrowedHours: number;
  preemptedHours: number;
  mean: number;
  started: number;
  medianWait: number;
  p90Wait: number;
}

interface PastJob {
  namespace: string;
  job: string;
  workload: string;
  user: string;
  clusterQueue: string;
  outcome: string;
  message: string;
  submitted: string;
  ended: string | null;
  waitSeconds: number;
  runSeconds: number;
  requests: Record<string, number>;
  evictionCauses: Record<string, number>;
  nodes: string[];
  hasMoreNodes: boolean;
}

interface PastUsage {
  error: string | null;
  at: string;
  period: string;
  periods: string[];
  resource: string;
  resources: string[];
  stepSeconds: number;
  quota: number | null;
  notes: string[];
  usageStart: string | null;
  jobsStart: string | null;
  totals: PastFigures;
  columns: { start: string; figures: PastFigures }[];
  queues: { name: string; quota: number | null; figures: PastFigures }[];
  moreQueues: number;
  total: number;
  rows: PastJob[];
  pageSize: number;
}

interface Unavailable {
  error: string;
}

interface ReservationRow {
  name: string;
  phase: "Upcoming" | "Active" | "Refused" | null;
  start: string;
  end: string | null;
  clusterQueue: string | null;
  holds: string;
  message: string;
  stillRunningCount: number;
}

interface TimelineJob extends JobRow {
  admitted: string | null;
  allowedSeconds: number | null;
  evictAt: string | null;
}

interface Timeline {
  reservations: ReservationRow[];
  running: { total: number; rows: TimelineJob[] };
  waiting: { total: number; rows: TimelineJob[] };
  knowsDefaultLimits: boolean;
}
