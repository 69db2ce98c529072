"""Jobs on a table with several categorical columns of many levels."""

from jobs.job import Job

_TABLE = "mixed30-50000.csv"
_PREDICTORS = ",".join([*(f"x{index}" for index in range(30)), "c6,c50,c300,c800"])

SHAPES = [
    *(
        Job(f"kfold {_TABLE} --y {response} --x {_PREDICTORS}", goal=goal, description="1,156 levels")
        for response, goal in [
            ("y", "5 s"),
            ("binary", "5 s"),
            ("count --model poisson", "5 s"),
            ("five --model logistic", "10 s"),
            ("five --model lda", "5 s"),
            ("y --model ridge", "20 s"),
            ("y --model lasso", "20 s"),
            ("binary --model ridge", "20 s"),
            ("binary --model lasso", "20 s"),
            ("count --model lasso --metric deviance", "20 s"),
            ("binary --model knn", "20 s"),
        ]
    ),
    Job(f"bootstrap {_TABLE} --y y --x x0,x1,x2,c50,c300 --iid", goal="10 s", description="350 levels"),
]
