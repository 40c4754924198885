"""Running: `CronJob` and the engine that takes each tick from due to finished."""
