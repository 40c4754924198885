-- A store as version 2 of the schema left it. Every release must open it whole: never edit it.
CREATE FUNCTION public.ontick_refuse() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN
                IF TG_OP = 'INSERT' THEN RAISE 'this store was upgraded to format 2, which ontick 0.1 cannot use; upgrade ontick in this process'; END IF;
                IF NOT EXISTS (SELECT 1 FROM "public"."ontick_claims" WHERE process = OLD.id) THEN RAISE 'this store was upgraded to format 2, which ontick 0.1 cannot use; upgrade ontick in this process'; END IF;
                RETURN NEW;
            END $$;
CREATE TABLE public.ontick_abilities (
    need text NOT NULL COLLATE pg_catalog."C",
    process text NOT NULL COLLATE pg_catalog."C",
    since bigint NOT NULL
);
CREATE TABLE public.ontick_claims (
    id bigint NOT NULL,
    job text NOT NULL COLLATE pg_catalog."C",
    priority integer NOT NULL,
    scheduled_at bigint NOT NULL,
    run_at bigint NOT NULL,
    late boolean DEFAULT false NOT NULL,
    in_turn boolean DEFAULT false NOT NULL,
    attempt integer DEFAULT 1 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    process text COLLATE pg_catalog."C",
    claimed_at bigint,
    again boolean
)
WITH (fillfactor='45');
CREATE SEQUENCE public.ontick_claims_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.ontick_claims_id_seq OWNED BY public.ontick_claims.id;
CREATE TABLE public.ontick_declarations (
    since bigint NOT NULL,
    schedule bigint NOT NULL,
    disagrees boolean DEFAULT false NOT NULL,
    job text NOT NULL COLLATE pg_catalog."C",
    process text NOT NULL COLLATE pg_catalog."C",
    timing text NOT NULL
);
CREATE TABLE public.ontick_failures (
    job text NOT NULL COLLATE pg_catalog."C",
    since bigint NOT NULL,
    error text NOT NULL
);
CREATE TABLE public.ontick_jobs (
    name text NOT NULL COLLATE pg_catalog."C",
    need text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL,
    priority integer NOT NULL,
    timing text NOT NULL,
    config text,
    paused boolean NOT NULL,
    next_due bigint,
    last_due bigint,
    schedule bigint
);
CREATE TABLE public.ontick_notes (
    name text NOT NULL COLLATE pg_catalog."C",
    note text
);
CREATE TABLE public.ontick_processes (
    id text NOT NULL COLLATE pg_catalog."C",
    host text NOT NULL,
    queues text NOT NULL,
    since bigint NOT NULL,
    seen_at bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.ontick_queue (
    id bigint NOT NULL,
    scheduled_at bigint NOT NULL,
    run_at bigint NOT NULL,
    claimed_at bigint,
    schedule bigint,
    attempt integer DEFAULT 1 NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    stage smallint NOT NULL,
    late boolean DEFAULT false NOT NULL,
    paused boolean DEFAULT false NOT NULL,
    recorded boolean DEFAULT false NOT NULL,
    job text NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL,
    lane text NOT NULL COLLATE pg_catalog."C",
    turn text COLLATE pg_catalog."C",
    process text COLLATE pg_catalog."C",
    cancel text,
    key text COLLATE pg_catalog."C",
    timing text NOT NULL,
    config text,
    payload text,
    output text
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='20000');
CREATE SEQUENCE public.ontick_queue_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.ontick_queue_id_seq OWNED BY public.ontick_queue.id;
CREATE TABLE public.ontick_retention (
    job text NOT NULL COLLATE pg_catalog."C",
    keep_runs integer,
    keep_for bigint
);
CREATE TABLE public.ontick_runs (
    id bigint NOT NULL,
    job text NOT NULL COLLATE pg_catalog."C",
    scheduled_at bigint NOT NULL,
    last_scheduled_at bigint NOT NULL,
    attempt integer NOT NULL,
    outcome text NOT NULL,
    started_at bigint,
    finished_at bigint NOT NULL,
    host text NOT NULL,
    error text,
    result text,
    run bigint,
    reason text,
    is_final boolean,
    timing text,
    payload text,
    traceback text,
    output text,
    rerun bigint
);
CREATE SEQUENCE public.ontick_runs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.ontick_runs_id_seq OWNED BY public.ontick_runs.id;
CREATE TABLE public.ontick_schema (
    version integer NOT NULL
);
CREATE TABLE public.ontick_tasks (
    name text NOT NULL COLLATE pg_catalog."C",
    options text NOT NULL
);
CREATE TABLE public.ontick_workers (
    id text NOT NULL COLLATE pg_catalog."C",
    host text NOT NULL,
    profile text NOT NULL,
    since bigint NOT NULL,
    seen_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    running integer NOT NULL
);
ALTER TABLE ONLY public.ontick_claims ALTER COLUMN id SET DEFAULT nextval('public.ontick_claims_id_seq'::regclass);
ALTER TABLE ONLY public.ontick_queue ALTER COLUMN id SET DEFAULT nextval('public.ontick_queue_id_seq'::regclass);
ALTER TABLE ONLY public.ontick_runs ALTER COLUMN id SET DEFAULT nextval('public.ontick_runs_id_seq'::regclass);
INSERT INTO public.ontick_jobs VALUES ('acme', 'task:greet', 'default', 100, '{"cron_time":"0 9 13 * fri","days":"both","time_zone":"Asia/Tokyo"}', '{"cron_time":"0 9 13 * fri","name":"acme","task":"greet","payload":{"tenant":"acme"},"time_zone":"Asia/Tokyo","days":"both"}', false, 1818115200000000, NULL, NULL);
INSERT INTO public.ontick_jobs VALUES ('flaky', 'job:flaky', 'default', 100, '{"cron_time":"0 0 29 2 *","retries":1,"retry_delay":3600.0,"time_zone":"UTC"}', NULL, false, 1835395200000000, NULL, 2145557334);
INSERT INTO public.ontick_jobs VALUES ('backup', 'job:backup', 'slow', 5, '{"cron_time":"@daily","lock":"disk","missed":"skip","priority":5,"queue":"slow","time_zone":"UTC"}', NULL, true, NULL, NULL, 4123859809);
INSERT INTO public.ontick_queue VALUES (2, 1798895108892840, 1798898708904295, 1798895108898457, 0, 2, 1, 0, 0, false, false, false, 'flaky', 'trigger', '100	default	job	5a258731	20', 'job:flaky', NULL, NULL, NULL, '{"cron_time":"0 0 29 2 *","retries":1,"retry_delay":3600.0,"time_zone":"UTC"}', NULL, NULL, NULL);
INSERT INTO public.ontick_queue VALUES (3, 1798895108949351, 1798895108949351, NULL, NULL, 1, 0, 0, 1, false, false, false, 'greet', 'enqueue', '100	default	task:greet	2df8175b	20', 'lock:mail', NULL, NULL, 'welcome', '{"lock":"mail"}', NULL, '{"tenant":"initech"}', NULL);
INSERT INTO public.ontick_runs VALUES (1, 'acme', 1798895108843840, 1798895108843840, 1, 'succeeded', 1798895108868970, 1798895108869038, 'web-1:4242', NULL, '"hello, acme"', 1, 'trigger', NULL, '{"cron_time":"0 9 13 * fri","days":"both","time_zone":"Asia/Tokyo"}', '{"tenant":"acme"}', NULL, NULL, NULL);
INSERT INTO public.ontick_runs VALUES (2, 'flaky', 1798895108892840, 1798895108892840, 1, 'failed', 1798895108903267, 1798895108903664, 'web-1:4242', 'ZeroDivisionError: division by zero', NULL, 2, 'trigger', false, '{"cron_time":"0 0 29 2 *","retries":1,"retry_delay":3600.0,"time_zone":"UTC"}', NULL, 'Traceback (most recent call last):
  File "app.py", line 1, in <lambda>
    lambda: 1 / 0
            ~~^~~
ZeroDivisionError: division by zero
', NULL, NULL);
INSERT INTO public.ontick_schema VALUES (2);
INSERT INTO public.ontick_tasks VALUES ('greet', '{"retries":2}');
SELECT pg_catalog.setval('public.ontick_claims_id_seq', 1, false);
SELECT pg_catalog.setval('public.ontick_queue_id_seq', 3, true);
SELECT pg_catalog.setval('public.ontick_runs_id_seq', 2, true);
ALTER TABLE ONLY public.ontick_abilities
    ADD CONSTRAINT ontick_abilities_pkey PRIMARY KEY (need, process);
ALTER TABLE ONLY public.ontick_claims
    ADD CONSTRAINT ontick_claims_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.ontick_declarations
    ADD CONSTRAINT ontick_declarations_pkey PRIMARY KEY (job, process);
ALTER TABLE ONLY public.ontick_failures
    ADD CONSTRAINT ontick_failures_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.ontick_jobs
    ADD CONSTRAINT ontick_jobs_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.ontick_notes
    ADD CONSTRAINT ontick_notes_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.ontick_processes
    ADD CONSTRAINT ontick_processes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.ontick_queue
    ADD CONSTRAINT ontick_queue_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.ontick_retention
    ADD CONSTRAINT ontick_retention_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.ontick_runs
    ADD CONSTRAINT ontick_runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.ontick_tasks
    ADD CONSTRAINT ontick_tasks_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.ontick_workers
    ADD CONSTRAINT ontick_workers_pkey PRIMARY KEY (id);
CREATE INDEX ontick_claims_job ON public.ontick_claims USING btree (job, id);
CREATE INDEX ontick_claims_urgency ON public.ontick_claims USING btree (priority, run_at, id);
CREATE INDEX ontick_declarations_disagree ON public.ontick_declarations USING btree (job) WHERE disagrees;
CREATE INDEX ontick_jobs_due ON public.ontick_jobs USING btree (next_due, priority);
CREATE INDEX ontick_queue_behind ON public.ontick_queue USING btree (turn, ((reason = 'backfill'::text)), run_at, id) WHERE ((stage = 2) AND (NOT (paused AND (attempt > 1))));
CREATE INDEX ontick_queue_cancel ON public.ontick_queue USING btree (id) WHERE (cancel IS NOT NULL);
CREATE INDEX ontick_queue_early ON public.ontick_queue USING btree (run_at) WHERE ((stage = 1) AND (NOT (paused AND (attempt > 1))));
CREATE INDEX ontick_queue_job ON public.ontick_queue USING btree (job, stage) WHERE (reason <> 'enqueue'::text);
CREATE UNIQUE INDEX ontick_queue_key ON public.ontick_queue USING btree (job, key) WHERE (key IS NOT NULL);
CREATE INDEX ontick_queue_locks ON public.ontick_queue USING btree (turn) WHERE ((stage = 0) AND (turn > 'l'::text));
CREATE INDEX ontick_queue_paused ON public.ontick_queue USING btree (id) WHERE (paused AND (attempt > 1));
CREATE INDEX ontick_queue_ready ON public.ontick_queue USING btree (lane, run_at, id) WHERE ((process IS NULL) AND (stage = 0) AND (NOT (paused AND (attempt > 1))));
CREATE INDEX ontick_queue_running ON public.ontick_queue USING btree (process) WHERE (process IS NOT NULL);
CREATE INDEX ontick_runs_finished ON public.ontick_runs USING btree (finished_at);
CREATE INDEX ontick_runs_job ON public.ontick_runs USING btree (job, id);
CREATE INDEX ontick_runs_job_outcome ON public.ontick_runs USING btree (job, outcome, finished_at, id) WHERE (outcome <> 'succeeded'::text);
CREATE INDEX ontick_runs_outcome ON public.ontick_runs USING btree (outcome, finished_at, id) WHERE (outcome <> 'succeeded'::text);
CREATE INDEX ontick_runs_run ON public.ontick_runs USING btree (run) WHERE (run IS NOT NULL);
CREATE TRIGGER ontick_refuse_abilities BEFORE INSERT ON public.ontick_abilities FOR EACH ROW EXECUTE FUNCTION public.ontick_refuse();
CREATE TRIGGER ontick_refuse_claims BEFORE INSERT ON public.ontick_claims FOR EACH ROW EXECUTE FUNCTION public.ontick_refuse();
CREATE TRIGGER ontick_refuse_processes BEFORE INSERT ON public.ontick_processes FOR EACH ROW EXECUTE FUNCTION public.ontick_refuse();
CREATE TRIGGER ontick_refuse_renewal BEFORE UPDATE ON public.ontick_processes FOR EACH ROW EXECUTE FUNCTION public.ontick_refuse();
