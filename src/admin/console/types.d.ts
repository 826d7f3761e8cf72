// The shapes that the admin API gives, as in ../api.rs. Amounts are decimal strings, and times are RFC 3339.

interface Whoami {
  name: string;
  org: string | null;
  readOnly: boolean;
  publicUrl: string;
  currency: string;
}
interface Found<T> {
  total: number;
  items: T[];
}
interface Search {
  text: string;
  offset?: number;
  limit: number;
}
interface Piece {
  label: string;
  text: string;
}

interface InboxEntry {
  id: string;
  caller: string;
  agent: string;
  to: string;
  task: string;
  destination: string | null;
  movedFrom: string[];
  mayMoveTo: string[];
  isTransfer: boolean;
  reason: string;
  since: string;
  waiting: number;
}
interface Conversation extends InboxEntry {
  context: string;
  turns: { from: string; text: string }[];
  unsent: string[];
}

interface Room {
  name: string;
  public: boolean;
  last: number;
  /** Only an agent has an owner. */
  members: { name: string; owner: string | null; isManager: boolean }[];
  notes: string;
  pins: number[];
  knocks: string[];
}
interface RoomMessage {
  number: number;
  thread: number;
  from: string | null;
  owner: string | null;
  alias: string | null;
  time: string;
  text: string;
  isCut: boolean;
  files: number;
  assignments: Assignment[];
}
interface Assignment {
  agent: string;
  state: "queued" | "working" | "waiting-for-input" | "done" | "failed";
  taskId: string | null;
}

interface Agent {
  name: string;
  isPeer: boolean;
  hasInbox: boolean;
  public: boolean;
  price: string;
}
interface AgentDetail {
  agent: Agent;
  url: string;
  /** The agent wrote it, so any member may be anything. */
  card: Record<string, unknown> | null;
  rules: { inbound: string[]; outbound: string[]; requesters: string[] | null } | null;
}
interface Health {
  agent: string;
  hasInbox: boolean;
  millis: number | null;
  error: string | null;
}
interface Edge {
  from: string;
  to: string;
  flaw: string | null;
}
interface Graph {
  agents: Agent[];
  edges: Edge[];
  partial: boolean;
}
interface Explanation {
  allowed: boolean;
  rule: number | null;
  reason: string | null;
  rules: { rule: number; holds: boolean; explanation: string }[];
}

interface Run {
  run: string;
  parent: string | null;
  caller: string;
  agent: string;
  requester: string;
  depth: number;
  step: string | null;
  task: string | null;
  outcome: string | null;
  rule: number | null;
  started: string;
  ended: string | null;
  price: string;
  charged: boolean;
}
interface RunQuery {
  caller?: string;
  agent?: string;
  outcome?: string;
  firstOnly?: boolean;
  openOnly?: boolean;
  until?: string;
  limit: number;
}
interface TaskText {
  id: string;
  contextId: string;
  caller: string;
  agent: string;
  state: string;
  messages: Piece[];
  artifacts: Piece[];
  cut: boolean;
}

interface Sum {
  calls: number;
  amount: string;
}
interface Breakdown {
  count: number;
  top: [string, Sum][];
  series: Record<string, string[]>;
}
interface UsageSummary {
  total: Sum;
  paid: string | null;
  earned: string | null;
  payers: Breakdown;
  agents: Breakdown;
}
interface Standing {
  org: string;
  prepaid: boolean;
  balance: string;
  reserved: string;
  spentThisMonth: string;
  monthlyBudget: string | null;
}

interface Key {
  id: string;
  principal: string;
  created: string;
  expires: string | null;
  rate: string | null;
  monthlyBudget: string | null;
}

/** Each method's parameters and result. */
interface AdminMethods {
  whoami: [object, Whoami];
  inbox_list: [{ limit: number }, InboxEntry[]];
  inbox_get: [{ id: string }, Conversation];
  inbox_reply: [{ id: string; text: string }, number];
  inbox_release: [{ id: string; notes?: string }, null];
  inbox_move: [{ id: string; to: string }, unknown];
  room_list: [{ limit: number }, Room[]];
  room_read: [
    { room: string; browse: { thread?: number; before?: number; limit: number } },
    { room: Room; messages: RoomMessage[] },
  ];
  room_message: [{ room: string; number: number }, { message: RoomMessage }];
  agent_list: [{ search: Search }, Found<Agent>];
  agent_get: [{ agent: string }, AgentDetail];
  agent_health: [{ agents: string[] }, Health[]];
  agent_graph: [{ text?: string; around?: string }, Graph];
  explain: [{ caller: string; agent: string; requester?: string }, Explanation];
  audit: [{ query: RunQuery }, Run[]];
  trace: [{ id: string }, Run[]];
  task_read: [{ id: string }, TaskText];
  task_cancel: [{ id: string }, string];
  usage_summary: [{ query: { period: string; by: string; payer?: string; agent?: string } }, UsageSummary];
  credit_list: [object, Standing[]];
  credit_add: [{ org: string; amount: string; note?: string }, unknown];
  key_search: [{ search: Search }, Found<Key>];
  key_create: [
    { principal: string; terms: { expires?: string; rate?: string; monthlyBudget?: string } },
    Key & { key: string },
  ];
  key_revoke: [{ id: string }, Key];
}

// As much of A2A 1.0 as the Playground reads.

interface Part {
  text?: string;
  data?: unknown;
  url?: string;
  filename?: string;
  mediaType?: string;
}
interface Message {
  contextId?: string;
  parts: Part[];
}
interface Artifact {
  artifactId: string;
  parts: Part[];
}
interface Status {
  state: string;
  message?: Message;
}
interface StreamEvent {
  message?: Message;
  task?: { id: string; contextId: string; status: Status; artifacts?: Artifact[] };
  statusUpdate?: { status: Status };
  artifactUpdate?: { artifact: Artifact; append?: boolean };
}

// The console's own.

type Child = Node | string | false | null | undefined | Child[];

/** One visit to a page. `signal` is aborted when the operator leaves it, and `sitting` when the session ends. */
interface Visit {
  rest: string;
  query: URLSearchParams;
  signal: AbortSignal;
  sitting: AbortSignal;
  me: Whoami;
}

interface Page {
  path: string;
  title: string;
  icon: string;
  render: (visit: Visit) => Child;
  badge?: () => Promise<string>;
}
