task: next_words
output_type: loglikelihood
dataset_path: json
dataset_kwargs:
  data_files:
    test: tests/e2e/clients/tasks/facts.jsonl
test_split: test
doc_to_text: context
doc_to_target: " {{ choices[answer] }}"
metric_list:
  - {metric: perplexity, aggregation: perplexity, higher_is_better: false}
  - {metric: acc, aggregation: mean, higher_is_better: true}
