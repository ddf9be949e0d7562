"""FastAPI as most people would write it: a route that takes heads as pydantic lists, and one that does nothing."""

import os
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.workloads import YOLO_640
from boxwright import Detector

app, detector = FastAPI(), Detector(**YOLO_640)


class Request(BaseModel):
    heads: list[list[list[list[list[float]]]]]
    options: dict[str, Any]


@app.post("/v1/detect")
def detect(request: Request) -> dict[str, Any]:
    """Boxwright decodes here too, so that only the way in differs."""
    results = detector.detect([np.array(head, np.float32) for head in request.heads], options=request.options)
    names = ("boxes", "scores", "class_ids")
    return {"results": [{name: getattr(found, name).tolist() for name in names} for found in results]}


@app.post("/empty")
@app.get("/v1/info")
async def empty() -> dict[str, str]:
    return {}


if __name__ == "__main__":
    uvicorn.run(app, port=int(os.environ["BOXWRIGHT_PORT"]), access_log=False)
