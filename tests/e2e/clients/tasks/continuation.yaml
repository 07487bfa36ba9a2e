task: continuation
output_type: generate_until
dataset_path: json
dataset_kwargs:
  data_files:
    test: tests/e2e/clients/tasks/facts.jsonl
test_split: test
doc_to_text: context
doc_to_target: " {{ choices[answer] }}"
generation_kwargs:
  until: [",", "."]
  max_gen_toks: 4
  do_sample: false
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
