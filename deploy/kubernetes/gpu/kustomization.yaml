# Workers with one NVIDIA card each. Build and push their image, from the repository's root:
#   docker build --file deploy/Dockerfile --tag unsupervised-gpu:0.2.0 \
#       --build-arg EXTRAS=s3,gpu --build-arg PACKAGES="gcc libc6-dev" .
# Then add `components: [kubernetes/gpu]` to deploy/kustomization.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

images:
  - name: unsupervised-gpu
    newName: unsupervised-gpu  # Put your registry in front.
    newTag: 0.2.0

resources:
  - worker.yaml
