from tests.deploy.conftest import secrets

__all__ = ["secrets"]
