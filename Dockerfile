FROM python:3.11-slim AS build
WORKDIR /build
COPY pyproject.toml hatch_build.py README.md constraints.txt ./
COPY src src
RUN python -m venv /opt/kubesched \
    && /opt/kubesched/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/kubesched /opt/kubesched
ENV PATH=/opt/kubesched/bin:$PATH PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
EXPOSE 10259
ENTRYPOINT ["kubesched"]
CMD ["run"]
