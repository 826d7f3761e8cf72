//! Reading tasks.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::columns::{Conditions, all, id_at, row_limit};
use super::packs::Packs;
use crate::model::{Id, Principal, Thread, Timestamp};
use crate::protocol::{TaskState, Text};
use crate::store::reading::{PAGE_BYTES, Page, replay};
use crate::store::{Conversation, Cursor, Cutoffs, Phase, Result, StoreError, TaskList, TaskQuery, TaskRecord};

/// The tasks of a conversation, the newest first. It takes [`thread_params`].
pub(super) const IN_THREAD: &str = "SELECT id FROM tasks INDEXED BY tasks_by_context
    WHERE context = ?1 AND NOT began_context AND owner = ?2 AND agent = ?3 AND phase >= ?6
    UNION ALL SELECT id FROM tasks WHERE id = ?5 AND began_context AND context = ?1 AND owner = ?2 AND agent = ?3 AND phase >= ?6
    ORDER BY id DESC LIMIT ?4";

/// `least` leaves out the tasks of earlier phases.
pub(super) fn thread_params(thread: &Thread, limit: usize, least: Phase) -> impl Params {
    let Thread { context, owner, agent } = thread;
    (context.as_str(), owner, agent, row_limit(limit), serial_in(context), least)
}

/// That of the task that began a conversation, if the gateway chose the conversation's id.
pub(super) fn serial_in(context: &str) -> Option<i64> {
    Id::parse(context).map(Id::serial)
}

pub(super) fn by_serial(db: &Connection, packs: &Packs, serial: i64) -> Result<Option<TaskRecord>> {
    let mut statement = db.prepare_cached(
        "SELECT id, nonce, owner, agent, phase, context IS NOT NULL, agent_task, agent_context, push_configs, body,
         replica FROM tasks WHERE id = ?",
    )?;
    let mut rows = statement.query([serial])?;
    let Some(row) = rows.next()? else { return Ok(None) };
    let (mut task, mut seal) = (None, None);
    if let Ok(pack) = row.get_ref(9)?.as_i64() {
        let Some(body) = packs.read(db, pack, serial)? else { return Ok(None) };
        seal = replay(&mut task, &body, &packs.sealing)?;
    } else if let Some(body) = blob(row, 9)? {
        seal = replay(&mut task, body, &packs.sealing)?;
    } else {
        let mut statement = db.prepare_cached("SELECT events FROM task_events WHERE task = ? ORDER BY id")?;
        let mut rows = statement.query([serial])?;
        while let Some(row) = rows.next()? {
            seal = replay(&mut task, blob(row, 0)?.unwrap_or_default(), &packs.sealing)?;
        }
    }
    Ok(Some(TaskRecord {
        id: id_at(row, 0)?,
        owner: row.get(2)?,
        agent: row.get(3)?,
        phase: row.get(4)?,
        resumable: row.get(5)?,
        agent_task: row.get::<_, Option<String>>(6)?.map(Text::from),
        agent_context: row.get::<_, Option<String>>(7)?.map(Text::from),
        replica: row.get(10)?,
        push_configs: row.get::<_, Option<Vec<u8>>>(8)?.map(Into::into),
        seal,
        task: Arc::new(task.ok_or_else(|| StoreError(format!("task {serial} has no content")))?),
    }))
}

fn blob<'a>(row: &'a Row<'_>, column: usize) -> rusqlite::Result<Option<&'a [u8]>> {
    Ok(row.get_ref(column)?.as_blob_or_null()?)
}

pub(super) fn list(db: &Connection, packs: &Packs, query: &TaskQuery) -> Result<TaskList> {
    let mut conditions = Conditions::new("phase = 1");
    conditions
        .and("agent = ?", query.agent.as_ref().map(Principal::to_string))
        .and("owner = ?", query.owner.as_ref().map(|owner| String::from(owner.key())))
        .and_caller(query.caller.as_ref())
        .and_party(query.org.as_ref())
        .and("state = ?", query.state.map(|state| state as i64))
        .and("updated >= ?", query.updated_since.map(Timestamp::millis));
    let tasks = query.context.as_ref().map_or("tasks INDEXED BY tasks_by_update".into(), |context| {
        let (serial, context) = (conditions.bind(serial_in(context)), conditions.bind(context.to_string()));
        format!(
            "(SELECT id FROM tasks INDEXED BY tasks_by_context WHERE context = {context} AND NOT began_context
              UNION ALL SELECT id FROM tasks WHERE id = {serial} AND began_context AND context = {context})
             CROSS JOIN tasks USING (id)"
        )
    });
    let count = format!("SELECT count(*) FROM {tasks} WHERE {}", conditions.sql);
    let total: i64 = db.prepare_cached(&count)?.query_row(conditions.params(), |row| row.get(0))?;
    if total == 0 {
        return Ok(TaskList::default());
    }

    let (updated, serial) = query.after.map_or((i64::MAX, 0), |cursor| (cursor.updated.millis(), cursor.serial));
    let [updated, serial, limit] =
        [updated, serial, row_limit(query.limit.saturating_add(1))].map(|value| conditions.bind(value));
    let page = format!(
        "SELECT updated, id FROM {tasks} WHERE {} AND (updated, id) < ({updated}, {serial})
         ORDER BY updated DESC, id DESC LIMIT {limit}",
        conditions.sql,
    );
    let cursors = all(db, &page, conditions.params(), |row| Ok(Cursor { updated: row.get(0)?, serial: row.get(1)? }))?;

    let mut page = Page::new(query, total);
    for cursor in cursors {
        if page.takes(cursor) {
            page.add(by_serial(db, packs, cursor.serial)?);
        }
    }
    Ok(page.list)
}

pub(super) fn conversation(db: &Connection, thread: &Thread) -> Result<Option<Conversation>> {
    let sql = format!("SELECT id, nonce, state, agent_context, replica FROM tasks WHERE id = ({IN_THREAD})");
    let mut statement = db.prepare_cached(&sql)?;
    let read = |row: &Row<'_>| {
        let asking = row.get::<_, TaskState>(2)?.is_interrupted().then_some(id_at(row, 0)?);
        Ok(Conversation { at_agent: row.get::<_, Option<String>>(3)?.map(Text::from), replica: row.get(4)?, asking })
    };
    Ok(statement.query_row(thread_params(thread, 1, Phase::Task), read).optional()?)
}

pub(super) fn in_thread(db: &Connection, packs: &Packs, thread: &Thread, limit: usize) -> Result<Vec<TaskRecord>> {
    let asked = thread_params(thread, limit, Phase::Unanswered);
    let (mut records, mut bytes) = (Vec::new(), 0);
    for serial in all(db, IN_THREAD, asked, |row| row.get(0))? {
        if let Some(record) = if bytes <= PAGE_BYTES { by_serial(db, packs, serial)? } else { None } {
            bytes += record.task.size();
            records.push(record);
        }
    }
    Ok(records)
}

pub(super) fn open(db: &Connection, created_before: Timestamp, limit: usize) -> Result<Vec<Id>> {
    let sql = "SELECT id, nonce FROM tasks INDEXED BY tasks_open WHERE body IS NULL AND id < ? ORDER BY id LIMIT ?";
    all(db, sql, [Id::first_serial_at(created_before), row_limit(limit)], |row| id_at(row, 0))
}

/// Steps through the index one agent and owner at a time, so that it reads no task that stays.
pub(super) fn expired(db: &Connection, cutoffs: &Cutoffs, limit: usize) -> Result<Vec<Id>> {
    let mut next_group = db.prepare_cached(
        "SELECT agent, owner FROM tasks WHERE (agent, owner, updated) > (?, ?, ?) ORDER BY agent, owner LIMIT 1",
    )?;
    let (mut ids, mut group) = (Vec::new(), (String::new(), String::new()));
    while ids.len() < limit
        && let Some(next) =
            next_group.query_row(params![group.0, group.1, i64::MAX], |row| row.try_into()).optional()?
    {
        group = next;
        let own_cutoff = group.0.parse().ok().and_then(|agent: Principal| cutoffs.by_agent.get(&agent));
        ids.extend(all(
            db,
            "SELECT id, nonce FROM tasks WHERE agent = ? AND owner = ? AND updated < ? AND state IN (3, 4, 5, 7)
             AND NOT EXISTS (SELECT 1 FROM deliveries WHERE task = tasks.id AND due IS NOT NULL) LIMIT ?",
            params![group.0, group.1, own_cutoff.unwrap_or(&cutoffs.otherwise), row_limit(limit - ids.len())],
            |row| id_at(row, 0),
        )?);
    }
    Ok(ids)
}

pub(super) fn of_caller(db: &Connection, caller: &Principal) -> Result<Vec<Id>> {
    let sql =
        "SELECT id, nonce FROM tasks INDEXED BY tasks_by_update WHERE instr(' ' || owner || ' ', ' ' || ? || ' ')";
    all(db, sql, [caller], |row| id_at(row, 0))
}
