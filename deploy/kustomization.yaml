# Run ./make-secrets, then: kubectl apply --kustomize deploy. See docs/guides/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: unsupervised

images:
  - name: unsupervised
    newName: unsupervised  # Put your registry in front.
    newTag: 0.2.0

resources:
  - kubernetes/shared.yaml
  - kubernetes/database.yaml
  - kubernetes/prefect.yaml
  - kubernetes/scheduler.yaml
  - kubernetes/worker.yaml
  - kubernetes/schedule.yaml

secretGenerator:
  - name: passwords
    envs: [.env]
  - name: tls
    files: [secrets/dask.crt, secrets/dask.key]
  - name: job
    envs: [secrets/job.env]
