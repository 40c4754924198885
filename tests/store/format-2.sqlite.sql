-- A store as version 2 of the schema left it. Every release must open it whole: never edit it.
CREATE TABLE "ontick_abilities" (
    need text NOT NULL, process text NOT NULL, since bigint NOT NULL, PRIMARY KEY (need, process)
);
CREATE TABLE "ontick_claims" (
    id integer PRIMARY KEY AUTOINCREMENT, job text NOT NULL, priority integer NOT NULL, scheduled_at bigint NOT NULL,
    run_at bigint NOT NULL, late boolean DEFAULT false NOT NULL, in_turn boolean DEFAULT false NOT NULL,
    attempt integer DEFAULT 1 NOT NULL, crashes integer DEFAULT 0 NOT NULL, process text, claimed_at bigint,
    again boolean
);
CREATE TABLE "ontick_declarations" (
    since bigint NOT NULL,
    schedule bigint NOT NULL,
    disagrees boolean NOT NULL DEFAULT false,  
    job text NOT NULL,
    process text NOT NULL,
    timing text NOT NULL,
    PRIMARY KEY (job, process)
);
CREATE TABLE "ontick_failures" (job text PRIMARY KEY, since bigint NOT NULL, error text NOT NULL);
CREATE TABLE "ontick_jobs" (
    name text NOT NULL PRIMARY KEY, need text NOT NULL, queue text NOT NULL, priority integer NOT NULL,
    timing text NOT NULL, config text, paused boolean NOT NULL, next_due bigint, last_due bigint
, schedule bigint);
INSERT INTO "ontick_jobs" VALUES('acme','task:greet','default',100,'{"cron_time":"0 9 13 * fri","days":"both","time_zone":"Asia/Tokyo"}','{"cron_time":"0 9 13 * fri","name":"acme","task":"greet","payload":{"tenant":"acme"},"time_zone":"Asia/Tokyo","days":"both"}',0,1818115200000000,NULL,NULL);
INSERT INTO "ontick_jobs" VALUES('backup','job:backup','slow',5,'{"cron_time":"@daily","lock":"disk","missed":"skip","priority":5,"queue":"slow","time_zone":"UTC"}',NULL,1,NULL,NULL,4123859809);
INSERT INTO "ontick_jobs" VALUES('flaky','job:flaky','default',100,'{"cron_time":"0 0 29 2 *","retries":1,"retry_delay":3600.0,"time_zone":"UTC"}',NULL,0,1835395200000000,NULL,2145557334);
CREATE TABLE "ontick_notes" (name text PRIMARY KEY, note text);
CREATE TABLE "ontick_processes" (
    id text NOT NULL PRIMARY KEY, host text NOT NULL, queues text NOT NULL, since bigint NOT NULL,
    seen_at bigint NOT NULL, expires_at bigint NOT NULL
);
CREATE TABLE "ontick_queue" (
    id integer PRIMARY KEY AUTOINCREMENT,
    scheduled_at bigint NOT NULL,
    run_at bigint NOT NULL,  
    claimed_at bigint,
    schedule bigint,  
    attempt integer NOT NULL DEFAULT 1,
    failures integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    stage smallint NOT NULL,  
    late boolean NOT NULL DEFAULT false,
    paused boolean NOT NULL DEFAULT false,  
    
    recorded boolean NOT NULL DEFAULT false,
    job text NOT NULL,  
    reason text NOT NULL,
    lane text NOT NULL,  
    turn text,
    process text,  
    cancel text,  
    key text,
    timing text NOT NULL,  
    config text,
    payload text,
    output text  
);
INSERT INTO "ontick_queue" VALUES(2,1798895103547000,1798898703552000,1798895103550000,0,2,1,0,0,0,0,0,'flaky','trigger','100	default	job	5a258731	20','job:flaky',NULL,NULL,NULL,'{"cron_time":"0 0 29 2 *","retries":1,"retry_delay":3600.0,"time_zone":"UTC"}',NULL,NULL,NULL);
INSERT INTO "ontick_queue" VALUES(3,1798895103569000,1798895103569000,NULL,NULL,1,0,0,1,0,0,0,'greet','enqueue','100	default	task:greet	2df8175b	20','lock:mail',NULL,NULL,'welcome','{"lock":"mail"}',NULL,'{"tenant":"initech"}',NULL);
CREATE TABLE "ontick_retention" (job text PRIMARY KEY, keep_runs integer, keep_for bigint);
CREATE TABLE "ontick_runs" (
    id integer PRIMARY KEY, job text NOT NULL, scheduled_at bigint NOT NULL, last_scheduled_at bigint NOT NULL,
    attempt integer NOT NULL, outcome text NOT NULL, started_at bigint, finished_at bigint NOT NULL,
    host text NOT NULL, error text, result text
, run bigint, reason text, is_final boolean, timing text, payload text, traceback text, output text, rerun bigint);
INSERT INTO "ontick_runs" VALUES(1,'acme',1798895103532000,1798895103532000,1,'succeeded',1798895103542048,1798895103542112,'web-1:4242',NULL,'"hello, acme"',1,'trigger',NULL,'{"cron_time":"0 9 13 * fri","days":"both","time_zone":"Asia/Tokyo"}','{"tenant":"acme"}',NULL,NULL,NULL);
INSERT INTO "ontick_runs" VALUES(2,'flaky',1798895103547000,1798895103547000,1,'failed',1798895103552346,1798895103552644,'web-1:4242','ZeroDivisionError: division by zero',NULL,2,'trigger',0,'{"cron_time":"0 0 29 2 *","retries":1,"retry_delay":3600.0,"time_zone":"UTC"}',NULL,'Traceback (most recent call last):
  File "app.py", line 1, in <lambda>
    lambda: 1 / 0
            ~~^~~
ZeroDivisionError: division by zero
',NULL,NULL);
CREATE TABLE "ontick_schema" (version integer NOT NULL);
INSERT INTO "ontick_schema" VALUES(2);
CREATE TABLE "ontick_tasks" (name text PRIMARY KEY, options text NOT NULL);
INSERT INTO "ontick_tasks" VALUES('greet','{"retries":2}');
CREATE TABLE "ontick_workers" (
    id text PRIMARY KEY,
    host text NOT NULL,
    profile text NOT NULL,  
    since bigint NOT NULL,
    seen_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    running integer NOT NULL
);
CREATE INDEX "ontick_jobs_due" ON "ontick_jobs" (next_due, priority);
CREATE INDEX "ontick_runs_job" ON "ontick_runs" (job, id)
;
CREATE INDEX "ontick_claims_job" ON "ontick_claims" (job, id);
CREATE INDEX "ontick_claims_urgency" ON "ontick_claims" (priority, run_at, id);
CREATE INDEX "ontick_queue_ready" ON "ontick_queue" (lane, run_at, id) WHERE process IS NULL AND stage = 0 AND NOT (paused AND attempt > 1);
CREATE INDEX "ontick_queue_running" ON "ontick_queue" (process) WHERE process IS NOT NULL;
CREATE INDEX "ontick_queue_job" ON "ontick_queue" (job, stage) WHERE reason <> 'enqueue';
CREATE UNIQUE INDEX "ontick_queue_key" ON "ontick_queue" (job, key) WHERE key IS NOT NULL;
CREATE INDEX "ontick_queue_early" ON "ontick_queue" (run_at) WHERE stage = 1 AND NOT (paused AND attempt > 1);
CREATE INDEX "ontick_queue_behind" ON "ontick_queue" (turn, (reason = 'backfill'), run_at, id)
    WHERE stage = 2 AND NOT (paused AND attempt > 1);
CREATE INDEX "ontick_queue_locks" ON "ontick_queue" (turn) WHERE stage = 0 AND turn > 'l';
CREATE INDEX "ontick_queue_paused" ON "ontick_queue" (id) WHERE paused AND attempt > 1;
CREATE INDEX "ontick_queue_cancel" ON "ontick_queue" (id) WHERE cancel IS NOT NULL;
CREATE INDEX "ontick_runs_run" ON "ontick_runs" (run) WHERE run IS NOT NULL;
CREATE INDEX "ontick_runs_finished" ON "ontick_runs" (finished_at);
CREATE INDEX "ontick_runs_outcome" ON "ontick_runs" (outcome, finished_at, id) WHERE outcome <> 'succeeded';
CREATE INDEX "ontick_runs_job_outcome" ON "ontick_runs" (job, outcome, finished_at, id) WHERE outcome <> 'succeeded';
CREATE INDEX "ontick_declarations_disagree" ON "ontick_declarations" (job) WHERE disagrees;
CREATE TRIGGER "ontick_refuse_processes" BEFORE INSERT ON "ontick_processes" FOR EACH ROW BEGIN SELECT RAISE(ABORT, 'this store was upgraded to format 2, which ontick 0.1 cannot use; upgrade ontick in this process'); END;
CREATE TRIGGER "ontick_refuse_claims" BEFORE INSERT ON "ontick_claims" FOR EACH ROW BEGIN SELECT RAISE(ABORT, 'this store was upgraded to format 2, which ontick 0.1 cannot use; upgrade ontick in this process'); END;
CREATE TRIGGER "ontick_refuse_abilities" BEFORE INSERT ON "ontick_abilities" FOR EACH ROW BEGIN SELECT RAISE(ABORT, 'this store was upgraded to format 2, which ontick 0.1 cannot use; upgrade ontick in this process'); END;
CREATE TRIGGER "ontick_refuse_renewal" BEFORE UPDATE ON "ontick_processes" FOR EACH ROW WHEN NOT EXISTS (SELECT 1 FROM "ontick_claims" WHERE process = OLD.id) BEGIN SELECT RAISE(ABORT, 'this store was upgraded to format 2, which ontick 0.1 cannot use; upgrade ontick in this process'); END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('ontick_queue',3);
