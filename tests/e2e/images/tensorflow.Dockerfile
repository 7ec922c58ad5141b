# What a user's image looks like: TensorFlow, and nothing of eagerfleet.
FROM python:3.11-slim
RUN pip install --no-cache-dir tensorflow-cpu==2.21.0 \
 && pip install --no-cache-dir --no-deps tf_keras==2.21.0 \
 && rm -r /usr/local/lib/python3*/*-packages/tensorflow/include /usr/local/lib/python3*/*-packages/clang
