# No Python and no C library. The context holds a static busybox.
FROM scratch
COPY busybox /bin/busybox
RUN ["/bin/busybox", "--install", "-s", "/bin"]
ENV PATH=/bin
ENTRYPOINT ["/bin/sh", "-c", "echo \"entrypoint $TF_CONFIG\"; eval \"$THEN\""]
