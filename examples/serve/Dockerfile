# A server for the CPU. This file is untested.
#
#   scripts/wheel
#   docker build --file examples/serve/Dockerfile --tag tf2hlo dist
#   docker run --publish 127.0.0.1:8501:8501 --volume "$PWD/my_model:/models/model:ro" tf2hlo
FROM python:3.11-slim-bookworm

# The wheel has the command, and brings the CPU's plugin.
COPY tf2hlo-*.whl /tmp/
RUN pip install --no-cache-dir /tmp/tf2hlo-*.whl && rm /tmp/tf2hlo-*.whl && useradd --create-home --uid 10001 tf2hlo
USER 10001

# These two variables and the ports are those of TensorFlow Serving's image. Arguments are added to the flags.
ENV MODEL_BASE_PATH=/models MODEL_NAME=model
EXPOSE 8500 8501
ENTRYPOINT ["sh", "-c", "exec tf2hlo serve --host=0.0.0.0 --port=8500 --rest_api_port=8501 --model_name=\"$MODEL_NAME\" --model_base_path=\"$MODEL_BASE_PATH/$MODEL_NAME\" \"$@\"", "tf2hlo"]
