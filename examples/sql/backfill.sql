-- Fills a new column of ten million rows in batches, with psql alone.
--
--   dbos-pg schema | psql --quiet                 (once)
--   psql --file examples/sql/backfill.sql         (add --set rows=100000 for a smaller table)
--   psql --command 'call dbos.work()'             (interrupt it, kill it, and run it again)
--
-- From another session:
--
--   select dbos.cancel_workflow('cents');         (pauses it)
--   select dbos.resume_workflow('cents');
--   select output from dbos.steps where workflow_id = 'cents' order by step_id desc limit 1;
--   select times_filled, count(*) from prices group by 1;

\set ON_ERROR_STOP on
\if :{?rows} \else \set rows 10000000 \endif

create table prices as
select id, (id % 10000) / 100.0 as euros, null::bigint as cents, 0 as times_filled
from generate_series(1, :rows) as id;
alter table prices add primary key (id);

create function fill_cents(state jsonb) returns dbos.next_call language plpgsql as $$
declare
    done constant bigint := coalesce(state ->> 'done', '0');
    until constant bigint := done + (state ->> 'batch')::integer;
begin
    update prices set cents = euros * 100, times_filled = times_filled + 1
    where id > done and id <= until;

    if exists (select from prices where id > until) then
        return dbos.go_on(state || jsonb_build_object('done', until));
    end if;
    return dbos.finish('"filled"');
end;
$$;
comment on function fill_cents is 'Fills prices.cents, a batch of rows at a time.';

select dbos.register_sql_workflow('fill_cents', 'fill_cents', max_attempts => 5);
select dbos.enqueue('fill_cents', '{"batch": 10000}', workflow_id => 'cents');
