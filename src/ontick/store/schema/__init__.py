"""The store's tables, and the upgrades from earlier formats. Start with `migrations.py`.

A released format and the upgrade to it are never edited: a change is a further format. So that they keep
their meaning, they use nothing of ontick but `store/db`.
"""
