# shellcheck shell=bash
# How many compilers fit side by side.

# Prints a control file of this process's cgroup and of each one above it, for v2 and v1 alike.
cgroup_values() {
  local file=$1 controllers folder
  while IFS=: read -r _ controllers folder; do
    while true; do
      cat "/sys/fs/cgroup/$controllers$folder/$file" 2>/dev/null || true
      [[ $folder == */* ]] || break
      folder=${folder%/*}
    done
  done </proc/self/cgroup
}

available_memory() { echo $(($(sed -n 's/^MemAvailable: *\([0-9]*\) kB/\1/p' /proc/meminfo) * 1024)); }

job_count() {
  if [[ ${JOBS:-} ]]; then
    echo "$JOBS"
    return
  fi
  local bytes_per_job=$((2 << 30)) jobs limit quota period
  jobs=$(nproc)
  while read -r quota period; do
    [[ $quota == max || $quota == -1 ]] ||
      jobs=$((quota < jobs * period ? (quota + period - 1) / period : jobs))
  done < <(cgroup_values cpu.max
    paste <(cgroup_values cpu.cfs_quota_us) <(cgroup_values cpu.cfs_period_us))
  for limit in $(available_memory) $(cgroup_values memory.max) \
    $(cgroup_values memory.limit_in_bytes); do
    [[ $limit == max ]] || jobs=$((limit / bytes_per_job < jobs ? limit / bytes_per_job : jobs))
  done
  echo $((jobs > 0 ? jobs : 1))
}
