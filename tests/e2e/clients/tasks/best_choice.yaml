task: best_choice
output_type: multiple_choice
dataset_path: json
dataset_kwargs:
  data_files:
    test: tests/e2e/clients/tasks/facts.jsonl
test_split: test
doc_to_text: context
doc_to_choice: choices
doc_to_target: answer
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
  - {metric: acc_norm, aggregation: mean, higher_is_better: true}
