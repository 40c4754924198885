"""Running: a job's definition, and the engine that takes each tick from due to finished."""
