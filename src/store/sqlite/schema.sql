-- Every key that a call inserts rises with time, so each insert lands at the end of its B-tree.
-- An id is stored as its two halves: `id` is its serial, and `nonce` the half that cannot be guessed.
-- Times are milliseconds since 1970, and amounts are millionths.

CREATE TABLE tasks (
    id            INTEGER PRIMARY KEY,
    nonce         INTEGER NOT NULL,
    agent         TEXT NOT NULL,
    owner         TEXT NOT NULL,     -- the caller, then a space and the requester if that is another
    phase         INTEGER NOT NULL,  -- 0 unanswered, 1 task, 2 direct reply
    state         INTEGER NOT NULL,  -- as numbered in A2A
    updated       INTEGER NOT NULL,
    context       TEXT,              -- NULL if no later message may join the conversation
    began_context INTEGER NOT NULL,  -- whether `context` has this task's serial, and so needs no index
    agent_task    TEXT,
    agent_context TEXT,
    replica       TEXT,              -- the address at which the agent has it
    push_configs  BLOB,
    body          ANY                -- A2A 1.0 JSON, or the id of the pack that holds it; while open, see task_events
) STRICT;

CREATE INDEX tasks_by_update ON tasks (agent, owner, updated, id, state, phase);
CREATE INDEX tasks_by_context ON tasks (context) WHERE context IS NOT NULL AND NOT began_context;
CREATE INDEX tasks_open ON tasks (id, state) WHERE body IS NULL;

-- The bodies of ended tasks, one after another, at the place in `packs/` that the id gives.
CREATE TABLE packs (
    id      INTEGER PRIMARY KEY,
    lost    INTEGER NOT NULL,        -- how many of them no row points to any longer
    entries BLOB NOT NULL            -- for each, 8 bytes of its task's id and 8 of where it ends, big-endian
) STRICT;

CREATE INDEX packs_worn ON packs (id) WHERE lost > 0;

-- An open task: a snapshot, then the updates since, so that a long stream is never rewritten.
CREATE TABLE task_events (
    id     INTEGER PRIMARY KEY,
    task   INTEGER NOT NULL,
    events BLOB NOT NULL             -- A2A 1.0 stream events, one after another
) STRICT;

CREATE INDEX task_events_by_task ON task_events (task);

-- The audit trail and the charges. These hold no content, and outlive their tasks.
CREATE TABLE runs (
    id         INTEGER PRIMARY KEY,
    owner      TEXT NOT NULL,
    agent      TEXT NOT NULL,
    parent     INTEGER,
    chain      INTEGER,
    depth      INTEGER NOT NULL,
    task       INTEGER,
    task_nonce INTEGER,
    outcome    TEXT,                 -- NULL while it is open
    ended      INTEGER,
    price      INTEGER NOT NULL,
    charged    INTEGER NOT NULL,
    step       TEXT,
    hidden     INTEGER NOT NULL,
    key        TEXT,
    reference  TEXT,
    digest     BLOB,
    resume     TEXT
) STRICT;

CREATE INDEX runs_open ON runs (id) WHERE outcome IS NULL;
-- A task's first run has the task's id, so only replies need an index.
CREATE INDEX runs_by_task ON runs (task) WHERE task != id;
CREATE INDEX runs_by_chain ON runs (chain) WHERE chain IS NOT NULL;

-- With the charged runs, the ledger: credit that was added, and refunds. No row is ever changed.
CREATE TABLE adjustments (
    id     INTEGER PRIMARY KEY,
    payer  TEXT NOT NULL,
    amount INTEGER NOT NULL,
    run    INTEGER,                  -- a refund's run, with its caller and agent
    caller TEXT,
    agent  TEXT,
    note   TEXT
) STRICT;

CREATE INDEX adjustments_by_run ON adjustments (run) WHERE run IS NOT NULL;

-- The ledger's sums, which change in the same commit as it does, and outlast the runs.
CREATE TABLE daily_usage (
    day      INTEGER NOT NULL,       -- days since 1970, in UTC
    caller   TEXT NOT NULL,
    agent    TEXT NOT NULL,
    key      TEXT NOT NULL,          -- empty unless the key has a budget
    calls    INTEGER NOT NULL,
    amount   INTEGER NOT NULL,
    refunded INTEGER NOT NULL,
    PRIMARY KEY (day, caller, agent, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE balances (
    org    TEXT PRIMARY KEY,
    amount INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Digests are random, so an index on them would cost more than all the rest. They are filed in sorted batches.
CREATE TABLE digest_batches (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    newest_run INTEGER NOT NULL,
    entries    BLOB NOT NULL         -- 8 bytes of digest and 8 of run id each, big-endian
) STRICT;

CREATE TABLE marks (
    name  TEXT PRIMARY KEY,
    value ANY NOT NULL
) STRICT, WITHOUT ROWID;

INSERT INTO marks VALUES ('first_unbatched_run', 0), ('probes', 0), ('owns_packs', 0);

CREATE TABLE keys (
    id        TEXT PRIMARY KEY,
    hash      BLOB NOT NULL,         -- SHA-256 of the key
    principal TEXT NOT NULL,
    created   INTEGER NOT NULL,
    expires   INTEGER,
    rate      TEXT,
    budget    INTEGER
) STRICT, WITHOUT ROWID;

CREATE TABLE secrets (
    name    TEXT PRIMARY KEY,
    sealed  BLOB NOT NULL,
    updated INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE deliveries (
    id          INTEGER PRIMARY KEY,
    nonce       INTEGER NOT NULL,
    lane        TEXT NOT NULL,
    task        INTEGER,             -- NULL for a billing export
    task_nonce  INTEGER,
    attempts    INTEGER NOT NULL,
    due         INTEGER,             -- NULL once it has been given up
    give_up_at  INTEGER NOT NULL,
    last_error  TEXT,
    destination BLOB NOT NULL,
    body        BLOB NOT NULL
) STRICT;

CREATE INDEX deliveries_by_lane ON deliveries (lane, due IS NULL);
CREATE INDEX deliveries_by_task ON deliveries (task) WHERE task IS NOT NULL;

CREATE TABLE documents (
    key     BLOB PRIMARY KEY,        -- its shelf, a colon, and its key there
    version INTEGER NOT NULL,
    due     INTEGER,
    expires INTEGER,
    body    BLOB NOT NULL            -- JSON
) STRICT;
CREATE INDEX documents_by_due ON documents (due) WHERE due IS NOT NULL;
CREATE INDEX documents_by_expiry ON documents (expires) WHERE expires IS NOT NULL;
