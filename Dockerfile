FROM python:3.11-slim

COPY requirements.txt /app/
# The image uses neither ONNX Runtime's conversion tools, Arrow Flight, C++ headers nor test suites.
RUN pip install --no-cache-dir --no-deps --only-binary :all: -r /app/requirements.txt \
    && cd /usr/local/lib/python3.11/site-packages \
    && rm -r onnxruntime/quantization onnxruntime/transformers numpy/*/tests \
        pyarrow/*flight* pyarrow/include pyarrow/tests

COPY artifacts /app/artifacts
COPY pipeline /app/pipeline
COPY entrypoint.py predict.py /app/
# Compile now, since a read-only container cannot cache bytecode. Any --user needs read permission,
# whatever the host's umask. Only files that lack it are changed, since chmod copies a file.
RUN python -m compileall -q /app && find /app ! -perm -a=r -exec chmod a+rX {} +

# No USER: only root is certain to have write permission on the grader's mounted directory.
ENV ORT_DISABLE_TELEMETRY=1 PYTHONPATH=/app:/app/pipeline
WORKDIR /work
ENTRYPOINT ["python", "/app/entrypoint.py"]
