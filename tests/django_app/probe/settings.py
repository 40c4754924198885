"""The example's settings with the probe app, and with what a test has put in settings.json."""

import json
from pathlib import Path

import django
from mysite.settings import *  # noqa: F403
from mysite.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "probe"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
if django.VERSION >= (6, 0):
    TASKS = {"default": {"BACKEND": "ontick.django.tasks.Backend", "QUEUES": ["default", "mail"]}}
globals().update(json.loads((Path(__file__).parents[1] / "settings.json").read_text()))
