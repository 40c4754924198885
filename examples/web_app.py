"""A web app with several workers, in which each tick runs once and each tenant sets its own schedule.

    pip install . fastapi uvicorn
    uvicorn web_app:app --app-dir examples --workers 3
    curl -X PUT 'localhost:8000/tenants/acme/report?schedule=@every+2s'
    curl localhost:8000/tenants/acme/report
    curl -X DELETE localhost:8000/tenants/acme/report

Set ONTICK_STORE to a postgresql:// URL to run it on several hosts, or empty to keep its jobs in memory.
"""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from fastapi.responses import JSONResponse

from ontick import CronError, JobConfig, Scheduler, current_run

scheduler = Scheduler(store=os.environ.get("ONTICK_STORE", "sqlite:///jobs.db") or None, time_zone="UTC")


@scheduler.job("* * * * * *")
def heartbeat():
    print(f"{current_run().scheduled_at:%X} heartbeat, in worker {os.getpid()}")


@scheduler.task("report")
async def report(tenant):
    print(f"{current_run().scheduled_at:%X} report for {tenant}, in worker {os.getpid()}")


@asynccontextmanager
async def lifespan(app):
    async with scheduler:
        yield


app = FastAPI(lifespan=lifespan)


@app.exception_handler(CronError)
def refuse(request, error):
    """A CronError is the request's fault. A store that is away raises StoreError, which stays a 500."""
    return JSONResponse({"detail": str(error)}, 422)


# These wait for the database, so they are plain functions, which FastAPI runs in threads.
@app.put("/tenants/{tenant}/report")
def set_schedule(tenant: str, schedule: str, time_zone: str = "UTC"):
    config = JobConfig(
        schedule, name=f"report:{tenant}", task="report", payload={"tenant": tenant}, time_zone=time_zone
    )
    scheduler.register(config)
    return {"next_run": scheduler.get(config.name).next_date()}


@app.get("/tenants/{tenant}/report")
def recent_runs(tenant: str):
    runs = scheduler.history(f"report:{tenant}", limit=10)
    return [{"at": run.scheduled_at, "outcome": run.outcome, "host": run.host} for run in runs]


@app.delete("/tenants/{tenant}/report")
def delete_schedule(tenant: str):
    if scheduler.get(f"report:{tenant}") is None:
        raise HTTPException(404)
    scheduler.unregister(f"report:{tenant}")


@app.get("/health")
def health():
    if not scheduler.status().healthy:
        raise HTTPException(503)
    return "ok"
