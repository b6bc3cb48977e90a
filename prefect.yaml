# Runs this study on a Prefect process work pool. From this folder, with PREFECT_API_URL set:
#   prefect work-pool create washout --type process
#   WASHOUT_STUDY="$PWD" prefect --no-prompt deploy --all
#   prefect worker start --pool washout --limit 1
#   prefect deployment run washout/pool
name: washout

# A worker starts in an empty folder. The variable is filled in when the flow is deployed.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $WASHOUT_STUDY }}"

deployments:
  - name: pool
    entrypoint: washout.flows.study:study
    work_pool:
      name: washout
