task: whole_passage
output_type: loglikelihood_rolling
dataset_path: json
dataset_kwargs:
  data_files:
    test: tests/e2e/clients/tasks/passages.jsonl
test_split: test
doc_to_text: ""
doc_to_target: text
metric_list:
  - {metric: bits_per_byte, aggregation: bits_per_byte, higher_is_better: false}
