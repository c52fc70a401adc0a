"""Adjust how MLflow retries its requests to a tracking server."""

import io
import os
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from mlflow.utils import request_utils, rest_utils
from requests import Response
from requests.exceptions import ChunkedEncodingError


def few_retries() -> AbstractContextManager[Any]:
    """MLflow retries a request for four minutes. That suits an outage, but not a wrong address."""
    name = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
    return mock.patch.dict(os.environ, {name: os.environ.get(name, "3")})


def retry_broken_answers() -> None:
    """MLflow gives up if a server dies between an answer's headers and its end.

    It has no setting for that, so this replaces the function that sends its requests.
    """
    vars(rest_utils)["_get_http_response_with_retries"] = _send


def _send(*args: Any, **kwargs: Any) -> Response:
    try:
        return request_utils._get_http_response_with_retries(*args, **kwargs)
    except ChunkedEncodingError:
        if isinstance(upload := kwargs.get("data"), io.IOBase):
            upload.seek(0)
        # This one waits for the server, as any request does.
        return request_utils._get_http_response_with_retries(*args, **kwargs)
