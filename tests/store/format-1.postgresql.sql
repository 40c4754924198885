-- A store as version 1 of the schema left it. Every release must open it whole: never edit it.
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
CREATE TABLE public.ontick_jobs (
    name text NOT NULL COLLATE pg_catalog."C",
    need text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL,
    priority integer NOT NULL,
    timing text NOT NULL,
    config text,
    paused boolean NOT NULL,
    next_due bigint,
    last_due bigint
);
CREATE TABLE public.ontick_processes (
    id text NOT NULL COLLATE pg_catalog."C",
    host text NOT NULL,
    queues text NOT NULL,
    since bigint NOT NULL,
    seen_at bigint NOT NULL,
    expires_at bigint NOT NULL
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
    result text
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
ALTER TABLE ONLY public.ontick_claims ALTER COLUMN id SET DEFAULT nextval('public.ontick_claims_id_seq'::regclass);
ALTER TABLE ONLY public.ontick_runs ALTER COLUMN id SET DEFAULT nextval('public.ontick_runs_id_seq'::regclass);
INSERT INTO public.ontick_claims VALUES (2, 'flaky', 100, 1798869595131846, 1798869597179921, false, false, 2, 0, NULL, 1798869595153926, NULL);
INSERT INTO public.ontick_jobs VALUES ('acme', 'task:greet', 'default', 100, '{"cron_time":"0 9 13 * fri","days":"both","time_zone":"Asia/Tokyo","zone_given":true,"wait_for_completion":true,"threshold":250,"missed":"run_once","time_limit":null,"retries":0,"retry_delay":1.0,"jitter":0.0,"start_at":null,"end_at":null,"priority":100,"queue":"default","on_crash":"rerun"}', '{"cron_time":"0 9 13 * fri","name":"acme","task":"greet","payload":{"tenant":"acme"},"time_zone":"Asia/Tokyo","days":"both"}', false, 1818115200000000, NULL);
INSERT INTO public.ontick_jobs VALUES ('flaky', 'job:flaky', 'default', 100, '{"cron_time":"0 0 29 2 *","days":"either","time_zone":"UTC","zone_given":true,"wait_for_completion":true,"threshold":250,"missed":"run_once","time_limit":null,"retries":1,"retry_delay":2.0,"jitter":0.0,"start_at":null,"end_at":null,"priority":100,"queue":"default","on_crash":"rerun"}', NULL, false, 1835395200000000, NULL);
INSERT INTO public.ontick_jobs VALUES ('backup', 'job:backup', 'slow', 5, '{"cron_time":"@daily","days":"either","time_zone":"UTC","zone_given":true,"wait_for_completion":true,"threshold":1000,"missed":"skip","time_limit":3600.0,"retries":0,"retry_delay":1.0,"jitter":300.0,"start_at":null,"end_at":null,"priority":5,"queue":"slow","on_crash":"rerun"}', NULL, true, NULL, NULL);
INSERT INTO public.ontick_runs VALUES (1, 'acme', 1798869595048278, 1798869595048278, 1, 'succeeded', 1798869595102786, 1798869595104174, 'web-1:4242', NULL, '"hello, acme"');
INSERT INTO public.ontick_runs VALUES (2, 'flaky', 1798869595131846, 1798869595131846, 1, 'failed', 1798869595168932, 1798869595168968, 'web-1:4242', 'ZeroDivisionError: division by zero', NULL);
INSERT INTO public.ontick_schema VALUES (1);
SELECT pg_catalog.setval('public.ontick_claims_id_seq', 2, true);
SELECT pg_catalog.setval('public.ontick_runs_id_seq', 2, true);
ALTER TABLE ONLY public.ontick_abilities
    ADD CONSTRAINT ontick_abilities_pkey PRIMARY KEY (need, process);
ALTER TABLE ONLY public.ontick_claims
    ADD CONSTRAINT ontick_claims_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.ontick_jobs
    ADD CONSTRAINT ontick_jobs_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.ontick_processes
    ADD CONSTRAINT ontick_processes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.ontick_runs
    ADD CONSTRAINT ontick_runs_pkey PRIMARY KEY (id);
CREATE INDEX ontick_claims_job ON public.ontick_claims USING btree (job, id);
CREATE INDEX ontick_claims_urgency ON public.ontick_claims USING btree (priority, run_at, id);
CREATE INDEX ontick_jobs_due ON public.ontick_jobs USING btree (next_due, priority);
CREATE INDEX ontick_runs_job ON public.ontick_runs USING btree (job, id);
