-- A store as version 1 of the schema left it. Every release must open it whole: never edit it.
CREATE TABLE ontick_abilities (
    need TEXT NOT NULL,
    process TEXT NOT NULL,
    since BIGINT NOT NULL,
    PRIMARY KEY (need, process)
);
CREATE TABLE ontick_claims (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL,
    priority INTEGER NOT NULL,
    scheduled_at BIGINT NOT NULL,
    run_at BIGINT NOT NULL,
    late BOOLEAN DEFAULT 0 NOT NULL,
    in_turn BOOLEAN DEFAULT 0 NOT NULL,
    attempt INTEGER DEFAULT '1' NOT NULL,
    crashes INTEGER DEFAULT '0' NOT NULL,
    process TEXT,
    claimed_at BIGINT,
    again BOOLEAN
);
INSERT INTO "ontick_claims" VALUES(2,'flaky',100,1798869593371000,1798869595379000,0,0,2,0,NULL,1798869593373000,NULL);
CREATE TABLE ontick_jobs (
    name TEXT NOT NULL,
    need TEXT NOT NULL,
    queue TEXT NOT NULL,
    priority INTEGER NOT NULL,
    timing TEXT NOT NULL,
    config TEXT,
    paused BOOLEAN NOT NULL,
    next_due BIGINT,
    last_due BIGINT,
    PRIMARY KEY (name)
);
INSERT INTO "ontick_jobs" VALUES('acme','task:greet','default',100,'{"cron_time":"0 9 13 * fri","days":"both","time_zone":"Asia/Tokyo","zone_given":true,"wait_for_completion":true,"threshold":250,"missed":"run_once","time_limit":null,"retries":0,"retry_delay":1.0,"jitter":0.0,"start_at":null,"end_at":null,"priority":100,"queue":"default","on_crash":"rerun"}','{"cron_time":"0 9 13 * fri","name":"acme","task":"greet","payload":{"tenant":"acme"},"time_zone":"Asia/Tokyo","days":"both"}',0,1818115200000000,NULL);
INSERT INTO "ontick_jobs" VALUES('backup','job:backup','slow',5,'{"cron_time":"@daily","days":"either","time_zone":"UTC","zone_given":true,"wait_for_completion":true,"threshold":1000,"missed":"skip","time_limit":3600.0,"retries":0,"retry_delay":1.0,"jitter":300.0,"start_at":null,"end_at":null,"priority":5,"queue":"slow","on_crash":"rerun"}',NULL,1,NULL,NULL);
INSERT INTO "ontick_jobs" VALUES('flaky','job:flaky','default',100,'{"cron_time":"0 0 29 2 *","days":"either","time_zone":"UTC","zone_given":true,"wait_for_completion":true,"threshold":250,"missed":"run_once","time_limit":null,"retries":1,"retry_delay":2.0,"jitter":0.0,"start_at":null,"end_at":null,"priority":100,"queue":"default","on_crash":"rerun"}',NULL,0,1835395200000000,NULL);
CREATE TABLE ontick_processes (
    id TEXT NOT NULL,
    host TEXT NOT NULL,
    queues TEXT NOT NULL,
    since BIGINT NOT NULL,
    seen_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (id)
);
CREATE TABLE ontick_runs (
    id INTEGER NOT NULL,
    job TEXT NOT NULL,
    scheduled_at BIGINT NOT NULL,
    last_scheduled_at BIGINT NOT NULL,
    attempt INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    started_at BIGINT,
    finished_at BIGINT NOT NULL,
    host TEXT NOT NULL,
    error TEXT,
    result TEXT,
    PRIMARY KEY (id)
);
INSERT INTO "ontick_runs" VALUES(1,'acme',1798869593343000,1798869593343000,1,'succeeded',1798869593363650,1798869593364032,'web-1:4242',NULL,'"hello, acme"');
INSERT INTO "ontick_runs" VALUES(2,'flaky',1798869593371000,1798869593371000,1,'failed',1798869593377014,1798869593377029,'web-1:4242','ZeroDivisionError: division by zero',NULL);
CREATE TABLE ontick_schema (
    version INTEGER NOT NULL
);
INSERT INTO "ontick_schema" VALUES(1);
CREATE INDEX ontick_jobs_due ON ontick_jobs (next_due, priority);
CREATE INDEX ontick_claims_job ON ontick_claims (job, id);
CREATE INDEX ontick_claims_urgency ON ontick_claims (priority, run_at, id);
CREATE INDEX ontick_runs_job ON ontick_runs (job, id);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('ontick_claims',2);
