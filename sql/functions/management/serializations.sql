-- Whoever chooses a format that runs code when it is read can run code on a worker.

-- The tag to store for a payload that the caller has encoded.
-- Raises: 42501 if the format runs code and the caller is no worker.
create or replace function dbos._checked_serialization(p_tag text)
returns text
language plpgsql as $$
declare
    v_runs_code boolean;
begin
    if p_tag is null or p_tag = 'portable_json' then
        return 'portable_json';
    elsif dbos._is_worker_of_all() then
        return p_tag;
    end if;

    v_runs_code := p_tag = 'py_pickle' or (
        select declared.runs_code from dbos.serializations as declared where declared.name = p_tag
    );
    if v_runs_code then
        raise exception 'permission denied for serialization %: reading it runs code, and role % '
            'is not a worker', quote_literal(p_tag), quote_literal(dbos._caller())
            using errcode = 'insufficient_privilege',
                hint = 'Use portable_json, or grant the worker level to a role that may run code.';
    elsif v_runs_code is null then
        raise warning 'role % chose serialization %, which may run code on a worker. The '
            'schema''s owner can allow or refuse it with dbos.declare_serialization()',
            quote_literal(dbos._caller()), quote_literal(p_tag);
    end if;
    return p_tag;
end;
$$;

-- Only the schema's owner may call it. Safe to repeat. Raises: 22023.
create or replace function dbos.declare_serialization(name text, runs_code boolean)
returns void
language plpgsql as $$
begin
    if name in ('portable_json', 'py_pickle') then
        perform dbos._refuse(format('name %L is built in, so it cannot be declared', name));
    end if;
    insert into dbos.serializations (name, runs_code)
    values (dbos._required_name('name', name), dbos._required('runs_code', runs_code))
    on conflict on constraint serializations_pkey do update set runs_code = excluded.runs_code;
    perform dbos._audit(
        'declare', 'serialization', array[name], jsonb_build_object('runs_code', runs_code)
    );
end;
$$;
comment on function dbos.declare_serialization is
'Says whether reading a custom format runs code. If it does, only workers may write it.';
