-- A batch of commits is one statement, so no lock is ever held while the server waits for a node.

CREATE TYPE ceilings AS (
    prepaid    boolean,
    org_budget bigint,
    key_budget bigint,
    needs_parent boolean,
    chain_runs bigint,
    chain_cost bigint,
    oldest_run bigint  -- whose digest still counts
);

-- Each kind fills the fields that it needs.
CREATE TYPE step AS (
    part       integer,  -- which commit of the batch it belongs to
    kind       text,
    id         bigint,
    state      smallint,
    moment     bigint,
    name       bytea,
    content    bytea,
    task       tasks,
    run        open_runs,
    ceilings   ceilings,
    adjustment adjustments,
    key        keys,
    secret     secrets,
    delivery   deliveries,
    document   documents
);

CREATE FUNCTION day_of(serial bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS
$$ SELECT (serial >> 12) / 86400000 $$;

CREATE FUNCTION month_of(serial bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS
$$ SELECT day_of(serial) + 1 - extract(day FROM date '1970-01-01' + day_of(serial)::integer)::bigint $$;

-- The runs that a chain has had, and the prices of those that are charged or open.
CREATE FUNCTION chain_so_far(root bigint, OUT runs bigint, OUT cost bigint) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT count(*), coalesce(sum(price) FILTER (WHERE charged OR outcome IS NULL), 0) INTO runs, cost FROM (
        SELECT price, charged, outcome FROM all_runs WHERE id = root
        UNION ALL SELECT price, charged, outcome FROM all_runs WHERE chain = root AND (task IS NULL) = false
    ) AS members;
END $$;

CREATE FUNCTION post_price(r runs, reserving bigint, charging bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO accounts AS a
    SELECT name, -charging, reserving, month_of(r.id), charging
    FROM (VALUES (split_part(r.owner, '/', 1)), (':' || r.key)) AS payers (name) WHERE name IS NOT NULL
    ON CONFLICT (name) DO UPDATE SET
        balance = a.balance - charging, reserved = a.reserved + reserving, month = greatest(a.month, excluded.month),
        spent = CASE WHEN excluded.month > a.month THEN charging
                     WHEN excluded.month = a.month THEN a.spent + charging ELSE a.spent END;
END $$;

-- Opens the run, or says what stands in its way.
CREATE FUNCTION admit(o open_runs, c ceilings, OUT obstacle text, OUT amount bigint) LANGUAGE plpgsql AS $$
DECLARE
    r runs := o.run;
    so_far record;
    a accounts;
BEGIN
    IF o.digest IS NOT NULL THEN
        INSERT INTO digests AS d VALUES (o.digest, r.id, r.task, r.task_nonce)
        ON CONFLICT (digest) DO UPDATE SET run = r.id, task = r.task, nonce = r.task_nonce
        WHERE d.run < c.oldest_run;
        IF NOT FOUND THEN
            -- A statement of its own sees the task of a copy that the one above had to wait for.
            UPDATE digests AS d SET run = r.id, task = r.task, nonce = r.task_nonce
            WHERE digest = o.digest AND NOT EXISTS (SELECT FROM tasks WHERE id = d.task);
            IF NOT FOUND THEN obstacle := 'repeat'; RETURN; END IF;
        END IF;
    END IF;
    IF r.parent IS NOT NULL THEN
        -- The parent's end waits for this, so whoever cancels the parent finds this run beneath it.
        PERFORM FROM open_runs WHERE (run).id = r.parent FOR KEY SHARE;
        IF NOT FOUND AND c.needs_parent THEN obstacle := 'parent-over'; END IF;
        so_far := chain_so_far(r.chain);
        obstacle := coalesce(obstacle, CASE
            WHEN so_far.runs >= c.chain_runs THEN 'chain-runs'
            WHEN r.price > 0 AND so_far.cost + r.price > c.chain_cost THEN 'chain-cost'
            WHEN EXISTS (SELECT FROM open_runs WHERE turn_of = o.turn_of) THEN 'turn-taken' END);
    END IF;
    IF obstacle IS NULL AND r.price > 0 THEN
        SELECT * INTO a FROM accounts WHERE name = split_part(r.owner, '/', 1);
        amount := coalesce(a.balance - a.reserved, 0);
        obstacle := CASE
            WHEN c.prepaid AND amount < r.price THEN 'credit'
            WHEN c.key_budget IS NOT NULL AND c.key_budget < r.price + coalesce(
                (SELECT reserved + spent * (month = month_of(r.id))::integer FROM accounts WHERE name = ':' || r.key), 0)
                THEN 'key-budget'
            WHEN c.org_budget < r.price + coalesce(a.reserved + a.spent * (a.month = month_of(r.id))::integer, 0)
                THEN 'org-budget' END;
        IF obstacle IS NULL THEN PERFORM post_price(r, r.price, 0); END IF;
    END IF;
    IF obstacle IS NULL THEN
        INSERT INTO open_runs SELECT o.*;
    ELSE
        DELETE FROM digests WHERE digest = o.digest;
    END IF;
END $$;

-- Returns the commits that were not made. Each step can be taken twice, as after a commit whose answer was lost.
CREATE FUNCTION commit_batch(me bigint, my_connection bigint, locks bigint[], steps step[])
RETURNS TABLE (refused integer, obstacle text, shortfall bigint) LANGUAGE plpgsql AS $$
DECLARE
    s step;
    t tasks;
    r runs;
    was open_runs;
    my_slot smallint;
    charged_runs bigint[] := '{}';
BEGIN
    -- The lease cannot be ended, nor the connection replaced, until this batch is over.
    SELECT slot INTO my_slot FROM nodes WHERE id = me AND connection = my_connection FOR KEY SHARE;
    IF NOT FOUND THEN RAISE 'this node has lost its lease'; END IF;
    -- They come sorted, so two batches never wait for each other over them.
    PERFORM pg_advisory_xact_lock(lock) FROM unnest(locks) AS lock;

    FOREACH s IN ARRAY steps LOOP
        CONTINUE WHEN s.part = refused;
        CASE s.kind
        WHEN 'admit' THEN
            SELECT * INTO obstacle, shortfall FROM admit(s.run, s.ceilings);
            IF obstacle IS NOT NULL THEN refused := s.part; RETURN NEXT; END IF;
        WHEN 'add task' THEN
            t := s.task;
            INSERT INTO tasks SELECT t.*;
        WHEN 'put task' THEN
            t := s.task;
            UPDATE tasks SET (phase, state, updated, agent_task, agent_context, replica, push_configs, body) =
                (t.phase, t.state, t.updated, t.agent_task, t.agent_context, t.replica, t.push_configs, t.body)
            WHERE id = t.id AND holder = me;
            IF FOUND THEN DELETE FROM task_events WHERE task = t.id; END IF;
        WHEN 'end run' THEN
            r := (s.run).run;
            DELETE FROM open_runs WHERE (run).id = r.id RETURNING * INTO was;
            IF FOUND AND r.price > 0 THEN PERFORM post_price(r, -r.price, r.price * r.charged::integer); END IF;
            IF was.digest IS NOT NULL AND (s.run).digest IS NULL THEN
                DELETE FROM digests WHERE digest = was.digest AND run = r.id;
            END IF;
            INSERT INTO runs SELECT r.* ON CONFLICT DO NOTHING;
            IF FOUND AND r.charged THEN charged_runs := charged_runs || r.id; END IF;
        WHEN 'extend task' THEN
            PERFORM FROM tasks WHERE id = s.id AND holder = me FOR KEY SHARE;
            CONTINUE WHEN NOT FOUND;
            INSERT INTO task_events (task, events) VALUES (s.id, s.content);
            UPDATE tasks SET (state, updated) = (s.state, s.moment) WHERE id = s.id AND (state, updated) != (s.state, s.moment);
        WHEN 'update run' THEN
            UPDATE open_runs SET resume = (s.run).resume WHERE (run).id = ((s.run).run).id;
        WHEN 'add delivery' THEN
            INSERT INTO deliveries SELECT (s.delivery).* ON CONFLICT DO NOTHING;
        WHEN 'delete delivery' THEN
            DELETE FROM deliveries WHERE id = s.id;
        WHEN 'post' THEN
            WITH posted AS (
                INSERT INTO letters (recipient, sender, kind, body)
                SELECT id, me, s.state, s.content FROM nodes WHERE coalesce(id = s.id, id != me) RETURNING recipient)
            SELECT count(pg_notify('legate ' || recipient, '')) INTO shortfall FROM posted;
        WHEN 'expect' THEN
            IF s.id IS DISTINCT FROM (SELECT version FROM documents WHERE key = s.name FOR UPDATE) THEN
                refused := s.part;
                obstacle := 'changed';
                RETURN NEXT;
            END IF;
        WHEN 'put document' THEN
            INSERT INTO documents SELECT (s.document).* ON CONFLICT (key) DO UPDATE
            SET (version, due, expires, body) = (excluded.version, excluded.due, excluded.expires, excluded.body);
        WHEN 'delete documents' THEN
            DELETE FROM documents WHERE key >= s.name AND key < s.content;
        WHEN 'delete task' THEN
            DELETE FROM tasks WHERE id = s.id;
            DELETE FROM task_events WHERE task = s.id;
            DELETE FROM deliveries WHERE task = s.id;
        WHEN 'reschedule delivery' THEN
            UPDATE deliveries SET (attempts, due, give_up_at, last_error) =
                ((s.delivery).attempts, (s.delivery).due, (s.delivery).give_up_at, (s.delivery).last_error)
            WHERE id = (s.delivery).id;
        WHEN 'redirect lane' THEN
            UPDATE deliveries SET destination = s.content, due = CASE WHEN due > s.moment THEN s.moment ELSE due END
            WHERE lane = s.name;
        WHEN 'delete lane' THEN
            DELETE FROM deliveries WHERE lane = s.name;
        WHEN 'add adjustment' THEN
            INSERT INTO adjustments SELECT (s.adjustment).* ON CONFLICT DO NOTHING;
            CONTINUE WHEN NOT FOUND;
            INSERT INTO accounts AS a VALUES ((s.adjustment).payer, (s.adjustment).amount, 0, 0, 0)
            ON CONFLICT (name) DO UPDATE SET balance = a.balance + excluded.balance;
            INSERT INTO daily_usage AS d
            SELECT day_of(id), caller, agent, my_slot, 0, -amount FROM (SELECT (s.adjustment).*) AS refund WHERE run IS NOT NULL
            ON CONFLICT (day, caller, agent, slot) DO UPDATE SET amount = d.amount + excluded.amount;
        WHEN 'put key' THEN
            INSERT INTO keys SELECT (s.key).* ON CONFLICT DO NOTHING;
        WHEN 'delete key' THEN
            DELETE FROM keys WHERE id = convert_from(s.name, 'UTF8');
        WHEN 'put secret' THEN
            INSERT INTO secrets SELECT (s.secret).*
            ON CONFLICT (name) DO UPDATE SET (sealed, updated) = (excluded.sealed, excluded.updated);
        WHEN 'delete secret' THEN
            DELETE FROM secrets WHERE name = convert_from(s.name, 'UTF8');
        WHEN 'set currency' THEN
            INSERT INTO settings VALUES ('currency', s.content) ON CONFLICT (name) DO UPDATE SET value = s.content;
        END CASE;
    END LOOP;

    IF charged_runs != '{}' THEN
        INSERT INTO daily_usage AS d
        SELECT day_of(id), split_part(owner, ' ', 1), agent, my_slot, count(*), sum(price)
        FROM runs WHERE id = ANY (charged_runs) GROUP BY 1, 2, 3
        ON CONFLICT (day, caller, agent, slot) DO UPDATE SET calls = d.calls + excluded.calls, amount = d.amount + excluded.amount;
    END IF;
END $$;
